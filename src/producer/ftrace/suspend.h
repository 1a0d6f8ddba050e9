// Finds where a suspend lies among an instance's unread events, to correct their times.
#pragma once

#include "ftrace/control/control.h"
#include "producer/ftrace/clock_step.h"

#define SUSPEND_GROUP "power"
#define SUSPEND_EVENT "suspend_resume"

// For a trace clock that stood still: calls instance_clock_set_resume, if the queues' pages have a
// resume event. That may be on any CPU, and the times of all CPUs depend on it.
void suspend_find_resume(const struct page_queue *queues, size_t count, struct control *control);

// For the boot clock: calls clock_step_undo with what the new pages tell of the suspend. `slept` is
// the time asleep since before those pages.
void suspend_undo_step(struct clock_step *step, struct page_queue *queue, struct control *control,
		       uint64_t slept);
