// What differs between the summaries of two traces, for `traceferry diff`. Things are matched by
// their names, and those of one name are summed.
#pragma once

#include "analysis/summary.h"

enum measure {
	MEASURE_CPU_TIME,
	MEASURE_MEAN_LATENCY,
	MEASURE_WORST_LATENCY,
	MEASURE_SLICE, // the mean duration
	MEASURE_EVENTS,
	MEASURE_FUNCTION, // its own samples
	MEASURE_COUNT
};

struct trace_change {
	enum measure measure;
	char *name;
	// Before and after. Counts and CPU times are per second, since they grow with a trace's
	// length. But the CPU time of threads that start and end within both traces is their total.
	double values[2];
	bool is_in[2];
	bool is_rate, is_time;
	bool is_solid; // large enough, and from enough values, to fail a check

	double weight;	    // by which it is sorted
	uint64_t counts[2]; // of the values in a mean, or of the threads
	bool is_partial;    // a trace lacks the start or the end of one of those threads
};

// Sorted by measure, and then the largest difference first.
struct changes {
	struct trace_change *items;
	size_t count;
	uint64_t durations[2];	    // without the time suspended
	bool has[MEASURE_COUNT][2]; // the trace has what the measure needs
	struct string_table keys;
};

// Each summary must be finished, and of one machine.
void changes_find(struct changes *changes, const struct machine_summary *before,
		  const struct machine_summary *after);
void changes_deinit(struct changes *changes);

// In percent. Infinite for an amount that was 0.
double change_growth(const struct trace_change *change);

static inline bool change_fails(const struct trace_change *change, double limit_percent)
{
	return change->is_solid && change_growth(change) > limit_percent;
}
