// The state in which sched_switch leaves a task. Its bits have moved from kernel to kernel, so they
// are converted to the "reported" state of Linux 4.14 and later, which has at most one bit.
#pragma once

#include <stdint.h>

enum {
	REPORTED_SLEEPING = 0x1,
	REPORTED_BLOCKED = 0x2,
	REPORTED_DEAD = 0x10,
	REPORTED_ZOMBIE = 0x20,
	REPORTED_PARKED = 0x40,
	REPORTED_IDLE = 0x80,
	REPORTED_PREEMPTED = 0x100,

	KERNEL_REPORTS_STATES = 414 // the first version that does
};

// A kernel's version as 100 * major + minor, from its release. 0 if that is NULL or makes no sense.
unsigned kernel_version_of(const char *release);

// Converts the raw task->state of a kernel of that version.
uint64_t reported_state_of(uint64_t raw, unsigned kernel_version);
// Converts a switch's prev_state: by the letters of its format if they are not NULL, and else by
// the kernel's version, which may be 0.
uint64_t reported_state_of_switch(uint64_t state, const char *letters, unsigned kernel_version);
