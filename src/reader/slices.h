// Pairs the beginnings and ends of slices, which nest on each track.
#pragma once

#include "base/map.h"
#include "base/span.h"

// A zeroed struct has none open.
struct open_slices {
	struct map stacks;
	size_t bytes;
	struct buffer name;
};

void open_slices_deinit(struct open_slices *slices);
// Forgets those of one track.
void open_slices_clear(struct open_slices *slices, uint64_t track);

// Past 64 MiB of open slices, all are forgotten.
void open_slices_begin(struct open_slices *slices, uint64_t track, uint64_t time, struct span name);
// False if none is open. The name lasts until the next end.
bool open_slices_end(struct open_slices *slices, uint64_t track, uint64_t time, struct span *name,
		     uint64_t *duration);
