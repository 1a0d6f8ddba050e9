// Finds the packets that an earlier part of the inputs had too, as when two snapshots of one
// session overlap, and takes their contents out. What is left of such a packet is what later ones
// may need, such as interned names, and the number of its events, so that each part's account still
// balances.
//
// Packets are known by a hash of 64 bits, since keeping their bytes would take as much memory as
// the inputs have.
#pragma once

#include "base/map.h"
#include "base/span.h"

enum {
	REPEATS_MAX_PACKETS = 1 << 22 // that are remembered
};

// A zeroed struct is empty.
struct repeats {
	struct map parts; // from a packet's hash to the first part that had it
	// For each sequence whose times count from the packet before: the hash of that packet.
	struct map chains;
	bool is_full, has_found;
};

void repeats_deinit(struct repeats *repeats);

// If the packet is a repeat, replaces the contents of `out` with what is left of it, and returns
// true. `boot` tells machines apart, and `sequence` is unique among all parts.
bool repeats_strip(struct repeats *repeats, struct span packet, uint64_t boot, uint32_t part,
		   uint64_t sequence, bool is_last_part, struct buffer *out);
