// Finds where a suspend lies among an instance's unread events, for a trace clock that stood still
// in it. The resume event may be on any CPU, and the times of all CPUs depend on it, so all pages
// are read and held first.
#pragma once

#include "ftrace/control/control.h"
#include "ftrace/control/page_reader.h"

#define SUSPEND_GROUP "power"
#define SUSPEND_EVENT "suspend_resume"

// A zeroed struct is empty.
struct held_pages {
	struct buffer bytes;
	struct numbers cpus; // of each page
	size_t given;	     // of the pages, by held_pages_give
};

void held_pages_deinit(struct held_pages *held);
void held_pages_add(struct held_pages *held, uint32_t cpu, const struct page_batch *batch);
// Reads a CPU's pages through the batch, until it has caught up or has read `page_limit`.
void held_pages_read(struct held_pages *held, uint32_t cpu, int fd, struct page_batch *batch,
		     size_t page_limit);
// Calls instance_clock_set_resume, if the pages have a resume event.
void held_pages_find_resume(const struct held_pages *held, struct control *control);
// Fills the batch with the next pages of one CPU. False if none are left, and `held` is then
// empty.
bool held_pages_give(struct held_pages *held, struct page_batch *batch, uint32_t *cpu);
