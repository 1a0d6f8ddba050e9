// The corrections to timestamps that a trace.dat file's options ask for.
#pragma once

#include "convert/dat/cursor.h"

// One comparison of a guest CPU's clock with its host's.
struct time_sample {
	uint64_t time;			    // the guest's
	uint64_t offset, scale, scale_bits; // host = (guest * scale >> scale_bits) + offset
};

struct time_samples {
	struct time_sample *items;
	size_t count;
};

// A zeroed struct corrects nothing. The steps apply in the order of the fields.
struct time_rules {
	struct time_samples *cpus; // from a guest's clock to its host's, sorted by time
	size_t cpu_count;
	bool interpolates;		      // the offset changes linearly between two samples
	uint32_t tick_multiplier, tick_shift; // from ticks to nanoseconds
};

void time_rules_deinit(struct time_rules *rules);

// Reads the TIME_SHIFT option. If the cursor fails, the rules stay as they were.
//
//   u64 the host's trace id, u32 flags, u32 number of CPUs
//   for each CPU: u32 N, u64 times[N], u64 offsets[N], u64 scales[N]
//   for each CPU: u64 scale_bits[N]; absent in older files
void time_rules_read_shift(struct time_rules *rules, struct cursor *option);

bool time_rules_change_times(const struct time_rules *rules);
// A time_corrector, whose context is the rules.
uint64_t time_rules_correct(const void *rules, uint32_t cpu, uint64_t time);
