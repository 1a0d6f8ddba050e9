// Keeps the numbers of self-described events apart in a merged trace. A number comes from the
// kernel's id of the event, which another kernel or boot gives to another event, and Perfetto's
// importer believes the first descriptor that it sees for a number.
#pragma once

#include "base/map.h"
#include "base/string_table.h"

// A zeroed struct is empty.
struct event_numbers {
	struct string_table descriptors; // each a group and an event's descriptor
	struct map numbers;		 // from a descriptor's place in that table to its number
	struct map taken;		 // the numbers in use
	uint32_t last_new;
	struct map changes; // from a number of the current bundle to its new one
};

void event_numbers_deinit(struct event_numbers *numbers);

// If the packet has events that need other numbers, replaces the contents of `out` with the packet
// as it must be, and returns true.
bool event_numbers_rewrite(struct event_numbers *numbers, struct span packet, struct buffer *out);
