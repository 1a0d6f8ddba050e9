// Pairs the beginnings and ends of slices, which nest on each track.
#pragma once

#include "base/map.h"
#include "base/span.h"

// A zeroed struct has none open.
struct open_slices {
	struct map stacks;  // from a track to a struct buffer
	size_t bytes;	    // in all stacks
	struct buffer name; // of the slice that ended last
};

// Forgets all open slices. The struct can be used again.
void open_slices_deinit(struct open_slices *slices);
// Forgets the open slices of one track.
void open_slices_clear(struct open_slices *slices, uint64_t track);

// Past 64 MiB of open slices, all are forgotten.
void open_slices_begin(struct open_slices *slices, uint64_t track, uint64_t time, struct span name);
// Ends the track's innermost slice, or returns false if none is open. *name lasts until the next
// call.
bool open_slices_end(struct open_slices *slices, uint64_t track, uint64_t time, struct span *name,
		     uint64_t *duration);
