// Finds the slices that pairs of kernel events make: system calls, interrupts, work items, traced
// functions and atrace markers.
#pragma once

#include "base/syscalls.h"
#include "reader/event.h"
#include "reader/slices.h"

// A zeroed struct is ready.
struct kernel_slices {
	struct open_slices open;
	struct syscall_names syscalls;
	struct buffer name;
};

struct finished_slice {
	const char *source; // such as "syscall"
	struct span name;   // lasts until the next call
	uint64_t duration;
};

void kernel_slices_deinit(struct kernel_slices *slices);

// Takes the next kernel event or loss. If the event ends a slice, this fills in *out and returns
// true. `machine` is the trace's, for the names of system calls, and may be NULL.
bool kernel_slices_add(struct kernel_slices *slices, const struct event *event, const char *machine,
		       struct finished_slice *out);
