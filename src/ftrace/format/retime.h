// Rewrites a page with other times, so that those who read pages need know of no corrections.
#pragma once

#include "ftrace/format/page.h"

typedef uint64_t time_corrector(const void *context, uint32_t cpu, uint64_t time);

// Set the first four members. All are borrowed.
struct retimer {
	const struct page_layout *layout;
	time_corrector *correct;
	const void *context;
	uint32_t cpu;

	struct page_cursor cursor; // in the end, its fault is that of the page
	struct page_loss loss;	   // that no page has carried yet
	struct page_record record; // that was read and not yet written; NULL data for none
};

// The page must last until retimer_next has returned false.
void retimer_open(struct retimer *retimer, const uint8_t *page);
// Writes the next part of the page to `out`, as a page of the same layout. One page becomes several
// where the corrected times are far apart or go back. Returns false at the end.
bool retimer_next(struct retimer *retimer, uint8_t *out);

// value * multiplier >> shift, with a product of 128 bits. The shift must be below 64.
uint64_t time_scale(uint64_t value, uint64_t multiplier, unsigned shift);
