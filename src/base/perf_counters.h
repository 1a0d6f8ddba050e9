// The counters that every kernel's perf events have, by the numbers that Perfetto gives them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct perf_counter {
	const char *name;     // as the perf tool has it
	uint8_t type, config; // for a perf_event_attr
};

// NULL for an unknown number.
const struct perf_counter *perf_counter_numbered(uint64_t number);
// The number of the counter of that name, or 0.
int perf_counter_named(const char *name);
// True if the counter counts nanoseconds. Accepts NULL.
bool perf_counter_is_clock(const struct perf_counter *counter);
// True for a software event, such as a page fault. Unlike a clock or a hardware counter, it is rare
// enough for a sample at each occurrence.
bool perf_counter_is_rare(const struct perf_counter *counter);
