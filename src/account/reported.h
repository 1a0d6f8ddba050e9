// The loss that Perfetto's own fields report on one sequence. This is all that can be known of a
// sequence without checkpoints: another producer's, a converted trace's, or an earlier release's.
#pragma once

#include <stdint.h>

#include "account/checkpoint.h"
#include "account/outcome.h"
#include "account/packet_contents.h"

// A zeroed struct is empty.
struct reported {
	// Of the marks in bundles.
	uint64_t marked_events, uncounted_marks;
	bool has_bad_pages;
	struct loss_count elsewhere; // dropped packets, and track events that mark a loss
	// The kernel's counters, which need not start at 0, and the producer's part of them.
	bool has_stats;
	uint64_t counted_at_start, counted, dropped_by_producer;
	struct outcomes outcomes;
};

void reported_deinit(struct reported *reported); // leaves it empty
// `contents->follows_loss` must be false for the first packet of the sequence.
void reported_add(struct reported *reported, const struct packet_contents *contents);
void reported_sum(const struct reported *reported, struct losses *losses);
