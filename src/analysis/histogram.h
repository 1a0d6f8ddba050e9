// Durations in buckets that are less than 1% wide, so that memory does not grow with their count.
#pragma once

#include "base/map.h"

// A zeroed struct is empty.
struct histogram {
	uint64_t count, total, min, max;
	struct map buckets; // from a bucket's number to its count
};

void histogram_deinit(struct histogram *histogram);
void histogram_add(struct histogram *histogram, uint64_t value);

// The smallest value that `percent` of all values do not exceed, within 0.4%. 0 if there are no
// values.
uint64_t histogram_percentile(const struct histogram *histogram, unsigned percent);
