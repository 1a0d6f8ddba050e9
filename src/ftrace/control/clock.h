// An instance's trace clock, and how its times become those of the boot clock.
//
// Each bundle carries one instant on both clocks, from which a reader takes their offset. That is
// not enough for a clock of ticks, or after a suspend in which the clock stood still. The pages'
// times are then corrected first: ticks become nanoseconds, and the time asleep is added.
#pragma once

#include "ftrace/control/tracefs.h"
#include "ftrace/translate/translator.h"

// A zeroed struct is the boot clock.
struct instance_clock {
	int id;		     // FTRACE_CLOCK_*
	uint64_t multiplier; // see trace_clock.h; 0 for a clock of nanoseconds
	bool is_of_earlier_boot;

	// The times here are nanoseconds on the trace clock.
	uint64_t resumed_at; // the end of the latest suspend
	// The time asleep that the clock has missed: what to add to times before resumed_at, and to
	// those from it on.
	uint64_t slept_before, slept;
	// If that suspend reset the clock, times of at least this are from before the suspend.
	uint64_t reset_from;
	uint64_t jump; // to subtract from times that the suspend has put into the future
	uint64_t last_time, last_boot_time; // of the latest reading; 0 before the first
	uint64_t last_suspended;	    // clock_suspended_ns at that reading
};

// Measures the rate of a clock of ticks, which waits for a moment. If it has none, the id becomes
// FTRACE_CLOCK_UNKNOWN.
void instance_clock_init(struct instance_clock *clock, const struct tracefs *fs, const char *name,
			 bool is_of_earlier_boot);

// Reads both clocks. Returns true after a suspend in which the trace clock has stood still, and on
// the boot clock after any suspend. A clock that stood still takes the suspend to be at the last
// reading, until the caller has found its event.
bool instance_clock_read(struct instance_clock *clock, const struct tracefs *fs,
			 struct pass_clock *out);

// The present offset from the trace clock, which must count nanoseconds, to the boot clock.
uint64_t instance_clock_to_boot(const struct instance_clock *clock, const struct tracefs *fs);

// True if the system has been suspended since the latest reading.
bool instance_clock_is_stale(const struct instance_clock *clock);

// Times in the buffer of the CPU that has resumed. If the resume event's time is later than our
// latest reading, the clock has jumped ahead. The other two are then the times of the last record
// before that jump and of the first after it.
struct resume_times {
	uint64_t resume, last_past, first_future;
};

void instance_clock_set_resume(struct instance_clock *clock, struct resume_times times);

static inline bool instance_clock_needs_retiming(const struct instance_clock *clock)
{
	return clock->multiplier || clock->slept;
}

// A page's time in nanoseconds on the trace clock.
uint64_t instance_clock_ns(const struct instance_clock *clock, uint64_t time);
// A time_corrector, whose context is the clock.
uint64_t instance_clock_correct(const void *clock, uint32_t cpu, uint64_t time);
