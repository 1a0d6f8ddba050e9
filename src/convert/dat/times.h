// The corrections to timestamps that a trace.dat file's options ask for. They are applied by
// rewriting whole ring-buffer pages, so that the translator need not know of them.
#pragma once

#include "convert/dat/cursor.h"
#include "ftrace/format/page.h"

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
	uint64_t offset;		      // two's complement
};

void time_rules_deinit(struct time_rules *rules);

// Reads the TIME_SHIFT option. If the cursor fails, the rules stay as they were.
//
//   u64 the host's trace id, u32 flags, u32 number of CPUs
//   for each CPU: u32 N, u64 times[N], u64 offsets[N], u64 scales[N]
//   for each CPU: u64 scale_bits[N]; absent in older files
void time_rules_read_shift(struct time_rules *rules, struct cursor *option);

bool time_rules_change_times(const struct time_rules *rules);
// A result that would be negative becomes 0.
uint64_t time_rules_correct(const struct time_rules *rules, uint32_t cpu, uint64_t time);

// The layout of rewritten pages. They are larger, because a corrected time delta may not fit in a
// record's header, and then needs a time record of its own.
struct page_layout retimed_layout(const struct page_layout *layout);
// Writes the page with corrected times to `out`, which must have the size of retimed_layout.
// Returns the FTRACE_STATUS_* of the damage that ended the page early, or 0.
int retime_page(const struct time_rules *rules, uint32_t cpu, const struct page_layout *layout,
		const uint8_t *page, uint8_t *out);
