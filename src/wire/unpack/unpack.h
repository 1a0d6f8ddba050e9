// Decompression. Memory grows with what really comes out, never with what a header claims.
#pragma once

#include "base/failure.h"
#include "base/span.h"

// Each replaces the contents of `out`. -EINVAL for damage or for more than `limit` bytes, with what
// came before it in `out`; -ENOSYS if this build or this system cannot unpack the kind at all.
typedef int unpacker(struct span packed, size_t limit, struct buffer *out, struct failure *err);
unpacker unpack_zlib, unpack_zstd;

// How much to make room for next. Room for one byte past the limit shows that there is more.
static inline size_t unpack_room(struct buffer *out, size_t limit)
{
	buffer_reserve(out, 64 << 10);
	return MIN(out->capacity, limit + 1) - out->size;
}
