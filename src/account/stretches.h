// Finds what is missing between several files that are read together.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "account/checkpoint.h"

enum {
	STRETCHES_MAX = 1 << 20
};

// The part of a stream that one file accounts for.
struct stretch {
	uint64_t stream;
	struct items from, to;
	uint64_t first_time, last_time; // 0 if they are not known
	// The stream's own counts of loss at both ends. NULL if they are equal; the list frees it.
	struct losses *losses;
};

// A zeroed struct is an empty list.
struct stretches {
	struct stretch *items;
	size_t count;
};

void stretches_deinit(struct stretches *list);
// Does nothing if the stretch is empty, or the list has STRETCHES_MAX. Copies its losses.
void stretches_add(struct stretches *list, struct stretch stretch);
// Adds the items between the stretches of each stream, and a gap for each time in which no stream
// ran. Takes off what overlapping stretches have both counted. This reorders and changes the list.
void stretches_add_missing(struct stretches *list, struct losses *losses);
