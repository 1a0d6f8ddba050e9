// Reads through bytes that lie in several pieces, as those of a packet do.
#pragma once

#include <stdint.h>

#include "base/span.h"

struct piece_reader {
	struct span current; // the rest of the piece being read
	const struct span *next;
};

// Takes from 1 to `most` bytes, which are all in one piece. At least one byte must be left.
static inline struct span pieces_take(struct piece_reader *reader, size_t most)
{
	while (!reader->current.size)
		reader->current = *reader->next++;
	struct span taken = { reader->current.data, MIN(most, reader->current.size) };
	reader->current = span_from(reader->current, taken.size);
	return taken;
}

// Takes `size` bytes, which must be left, and copies them to `out`.
static inline void pieces_copy(struct piece_reader *reader, uint8_t *out, size_t size)
{
	while (size) {
		struct span part = pieces_take(reader, size);
		out = mempcpy(out, part.data, part.size);
		size -= part.size;
	}
}
