// The clocks that the kernel can stamp its events with, by their names in trace_clock.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// trace_clock reads like "[local] global boot". Returns the name in brackets, which the caller
// frees, or NULL if there is none or the text is NULL.
char *trace_clock_selected(const char *text);

// Stands for the name of a clock of which it is known only that it counts ticks.
#define TRACE_CLOCK_OF_TICKS "tick"

// True for a clock that does not count nanoseconds.
bool trace_clock_counts_ticks(const char *name);

// The length of a tick is kept as a multiplier: nanoseconds = ticks * multiplier >> TICK_SHIFT.
enum {
	TICK_SHIFT = 32
};

// The multiplier of a clock that advances by `ticks` in `ns`. 0 if that makes no sense.
uint64_t trace_clock_multiplier(uint64_t ticks, uint64_t ns);
// The multiplier of a clock that has the same rate on every machine, and else 0.
uint64_t trace_clock_fixed_multiplier(const char *name);
// False for the clock that counts events, whose ticks have no length at all.
bool trace_clock_has_rate(const char *name);
