// The system's clocks, in nanoseconds.
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now = { 0 };
	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

// How far a time namespace has moved the clock for this process; 0 outside of one.
uint64_t clock_namespace_offset(clockid_t clock);

// The clock as the kernel's events have it, which no time namespace moves.
static inline uint64_t clock_kernel_ns(clockid_t clock)
{
	uint64_t offset = clock_namespace_offset(clock);
	return clock_ns(clock) - offset;
}

// The clock of a trace's timestamps.
static inline uint64_t clock_boot_ns(void)
{
	return clock_kernel_ns(CLOCK_BOOTTIME);
}

enum {
	MIN_SUSPEND_NS = 10000000 // less may be only the time between the readings of two clocks
};

// For how long the system has been suspended since its boot. The result errs on the low side, and
// so can wrap around below 0: compare two results by their signed difference.
uint64_t clock_suspended_ns(void);
