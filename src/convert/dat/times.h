// The corrections that a trace.dat file asks for in its times, applied to whole pages.
#pragma once

#include "convert/dat/cursor.h"
#include "ftrace/format/page.h"

// One comparison of a guest CPU's clock with its host's.
struct time_sample {
	uint64_t time, offset, scale, scale_bits;
};

struct time_samples {
	struct time_sample *items;
	size_t count;
};

// A zeroed struct corrects nothing. The steps apply in the order of the fields.
struct time_rules {
	struct time_samples *cpus;
	size_t cpu_count;
	bool interpolates;
	uint32_t tick_multiplier, tick_shift; // to nanoseconds
	uint64_t offset;		      // two's complement
};

void time_rules_deinit(struct time_rules *rules);
// Reads the TIME_SHIFT option. If the cursor fails, the rules are as they were.
void time_rules_read_shift(struct time_rules *rules, struct cursor *option);

bool time_rules_apply(const struct time_rules *rules);
uint64_t time_rules_correct(const struct time_rules *rules, uint32_t cpu, uint64_t time);

// A corrected distance may not fit in a record's header, so pages grow to this layout.
struct page_layout retimed_layout(const struct page_layout *layout);
// Writes the page with corrected times. Gives the FTRACE_STATUS_* that ended it early, or 0.
int retime_page(const struct time_rules *rules, uint32_t cpu, const struct page_layout *layout,
		const uint8_t *page, uint8_t *out);
