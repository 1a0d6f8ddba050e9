// Reads numbers and strings from a trace.dat file, or from a part of one in memory, with bounds
// checks. A read past the end sets has_failed, after which every read returns zero or nothing. So
// a caller can read a whole structure and check once.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"

struct cursor {
	int fd; // borrowed; negative if `window` holds all the bytes
	bool big_endian, has_failed;
	uint64_t offset, end;
	uint64_t window_offset;
	struct buffer window; // the bytes from window_offset on
};

void cursor_deinit(struct cursor *cursor);

static inline uint64_t cursor_left(const struct cursor *cursor)
{
	if (cursor->has_failed || cursor->offset > cursor->end)
		return 0;
	return cursor->end - cursor->offset;
}

// The bytes are valid until the cursor's next call. A size above FILE_MAX_SIZE fails.
struct span cursor_bytes(struct cursor *cursor, uint64_t size);
// An unsigned integer of 1, 2, 4 or 8 bytes.
uint64_t cursor_number(struct cursor *cursor, size_t size);

// A string that ends with a NUL, and one that follows its length of `length_size` bytes. The caller
// frees the result, which is never NULL.
char *cursor_string(struct cursor *cursor);
char *cursor_sized_text(struct cursor *cursor, size_t length_size);

// Consumes the word and its NUL if they come next. If they do not, the cursor does not fail.
bool cursor_accept(struct cursor *cursor, const char *word);

// Consumes the next bytes, and returns a cursor over a copy of them. The caller deinitializes it.
struct cursor cursor_part(struct cursor *cursor, uint64_t size);
