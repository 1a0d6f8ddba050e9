// Finds where a suspend lies among an instance's unread events, for a trace clock that stood still
// in it. The resume event may be on any CPU, and the times of all CPUs depend on it, so all pages
// are read and held first.
#pragma once

#include "ftrace/control/control.h"
#include "producer/ftrace/backlog.h"

#define SUSPEND_GROUP "power"
#define SUSPEND_EVENT "suspend_resume"

// Calls instance_clock_set_resume, if the queues' pages have a resume event.
void suspend_find_resume(const struct page_queue *queues, size_t count, struct control *control);
