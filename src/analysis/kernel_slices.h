// Finds the slices that pairs of kernel events make: system calls, interrupts, work items, traced
// functions and atrace markers.
#pragma once

#include "reader/facts.h"
#include "reader/slices.h"

struct kernel_slices {
	struct machine *machine;
	unsigned filtered;    // a bit for each source whose beginnings or ends a filter may hide
	unsigned left_out;    // those of them that have occurred
	uint64_t blind_until; // up to this time, the events of some CPU are missing
	struct open_slices open;
	struct buffer name;
};

struct finished_slice {
	const char *source; // such as "syscall"
	struct span name;   // lasts until the next call
	uint64_t duration;
};

// The struct must be zeroed.
void kernel_slices_init(struct kernel_slices *slices, struct machine *machine);
void kernel_slices_deinit(struct kernel_slices *slices);

// Takes the next kernel event or loss. If the event ends a slice, this fills in *out and returns
// true.
bool kernel_slices_add(struct kernel_slices *slices, const struct event *event,
		       struct finished_slice *out);
// Events are missing from now until then.
void kernel_slices_add_gap(struct kernel_slices *slices, uint64_t until);

// Adds the names of the sources whose slices were left out because of a filter.
void kernel_slices_list_left_out(const struct kernel_slices *slices, struct strings *names);

struct span name_of_softirq(uint64_t number);
