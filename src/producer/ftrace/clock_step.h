// Corrects the times of events that a resuming kernel has put into the future.
//
// Linux 7.2 lets the boot clock follow its counter through a suspend. While it resumes, it then
// sets the clock by the RTC, which can be a second or two less. The buffer records that step back
// as 0, so the rest of the page stays ahead, and only the next page has the right time:
//
//   page N     | 6.83  6.84  (suspend)  11.78  11.88  11.99 |
//   page N + 1 | 11.65  11.66 ...
//
// All events from the suspend to the end of that page are moved back by the step. A page that is
// not full yet is read in parts, each of which begins with the time of the last record before it.
#pragma once

#include "producer/ftrace/backlog.h"

// The latest page of one CPU that is ahead. A zeroed struct has none.
struct clock_step {
	uint64_t size;
	uint64_t last; // the time that its latest record has claimed
};

// A step that the kernel's events about a suspend have shown. The times are as the pages claim.
struct resume_step {
	uint64_t size; // 0 if there is none
	uint64_t last_before, resume;
};

// Moves a page back if it is a further part of the one that is ahead. Returns by how much.
uint64_t clock_step_follow(struct clock_step *step, const struct page_layout *layout,
			   uint8_t *page);

// Takes the place of clock_step_follow after a suspend, for the queue's new pages. They are on the
// boot clock, and were read before `now`.
void clock_step_undo(struct clock_step *step, struct page_queue *queue,
		     const struct page_layout *layout, struct resume_step known, uint64_t now);
