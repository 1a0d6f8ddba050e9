// The addresses of the latest faults for which the kernel has raised a signal. No tracepoint has
// them, so this probes force_sig_fault, into a small ring for each CPU that wakes nobody.
#pragma once

#include "perf/ring.h"

// A zeroed struct is closed.
struct fault_ring {
	int fd;
	struct perf_ring ring;
};

// Does nothing where the kernel has no such probes.
void fault_ring_open(struct fault_ring *faults, uint32_t cpu);
void fault_ring_close(struct fault_ring *faults);

struct fault {
	uint64_t time; // on CLOCK_MONOTONIC
	uint64_t address;
};

// Replaces *latest with any later fault of that thread and signal.
void fault_ring_find(const struct fault_ring *faults, uint32_t tid, uint32_t signal,
		     struct fault *latest);
