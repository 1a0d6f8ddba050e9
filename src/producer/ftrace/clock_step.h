// Corrects the times of events that a resuming kernel has put into the future.
//
// Linux 7.2 lets the boot clock follow its counter through a suspend. While it resumes, it then
// sets the clock by the RTC, which can be up to a second less. The buffer records that step back as
// 0, so the rest of the page stays ahead, and only the next page has the right time:
//
//   page N     | 6.83  6.84  (suspend)  11.78  11.88  11.99 |
//   page N + 1 | 11.65  11.66 ...
//
// All events from the suspend to the end of that page are moved back by the step.
#pragma once

#include "producer/ftrace/backlog.h"

// Looks at the queue's new pages, which are on the boot clock and were read before `now`.
void clock_step_undo(struct page_queue *queue, const struct page_layout *layout, uint64_t now);
