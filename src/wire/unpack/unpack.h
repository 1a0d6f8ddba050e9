// Decompression. Memory grows with what really comes out, never with what a header claims.
#pragma once

#include "base/failure.h"
#include "base/span.h"

// An unpacker replaces the contents of `out`. It returns -EINVAL if the data is damaged or unpacks
// to more than `limit` bytes; `out` then holds what was unpacked so far. It returns -ENOSYS if this
// build or this system lacks the library.
typedef int unpacker(struct span packed, size_t limit, struct buffer *out, struct failure *err);
unpacker unpack_zlib, unpack_zstd;

// Grows `out`, and returns how many bytes to unpack next. That allows one byte past the limit, so
// that data which is too large can be told from data which just fits.
static inline size_t unpack_room(struct buffer *out, size_t limit)
{
	buffer_reserve(out, 64 << 10);
	return MIN(out->capacity, limit + 1) - out->size;
}
