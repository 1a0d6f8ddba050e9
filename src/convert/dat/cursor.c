#include "convert/dat/cursor.h"

#include "base/bytes.h"
#include "base/file.h"

enum {
	WINDOW_SIZE = 64 << 10,
	MAX_STRING = 4096
};

void cursor_deinit(struct cursor *cursor)
{
	buffer_deinit(&cursor->window);
}

// Returns the next bytes without consuming them, or NULL if they are not there or `size` is 0.
static const uint8_t *peek(struct cursor *cursor, uint64_t size)
{
	if (cursor->has_failed || !size || size > cursor_left(cursor) || size > FILE_MAX_SIZE)
		return NULL;
	if (cursor->offset < cursor->window_offset ||
	    cursor->offset + size > cursor->window_offset + cursor->window.size) {
		cursor->window.size = 0;
		cursor->window_offset = cursor->offset;
		if (file_read_at(cursor->fd, cursor->offset, MAX((size_t)size, WINDOW_SIZE),
				 &cursor->window) < size)
			return NULL;
	}
	return cursor->window.data + (cursor->offset - cursor->window_offset);
}

struct span cursor_bytes(struct cursor *cursor, uint64_t size)
{
	const uint8_t *bytes = peek(cursor, size);
	if (!bytes) {
		if (size)
			cursor->has_failed = true;
		return NO_BYTES;
	}
	cursor->offset += size;
	return (struct span){ bytes, (size_t)size };
}

uint64_t cursor_number(struct cursor *cursor, size_t size)
{
	struct span bytes = cursor_bytes(cursor, size);
	return bytes.data ? load_uint(bytes.data, size, cursor->big_endian) : 0;
}

char *cursor_string(struct cursor *cursor)
{
	size_t size = (size_t)MIN(cursor_left(cursor), MAX_STRING);
	const uint8_t *start = peek(cursor, size);
	const uint8_t *end = start ? memchr(start, 0, size) : NULL;
	if (!end) {
		cursor->has_failed = true;
		return span_to_text(NO_BYTES);
	}
	return span_to_text(cursor_bytes(cursor, (size_t)(end - start) + 1));
}

char *cursor_sized_text(struct cursor *cursor, size_t length_size)
{
	return span_to_text(cursor_bytes(cursor, cursor_number(cursor, length_size)));
}

bool cursor_accept(struct cursor *cursor, const char *word)
{
	size_t size = strlen(word) + 1;
	const uint8_t *next = peek(cursor, size);
	if (!next || memcmp(next, word, size) != 0)
		return false;
	cursor->offset += size;
	return true;
}

struct cursor cursor_part(struct cursor *cursor, uint64_t size)
{
	struct span bytes = cursor_bytes(cursor, size);
	struct cursor part = { .fd = -1,
			       .big_endian = cursor->big_endian,
			       .has_failed = cursor->has_failed,
			       .end = bytes.size };
	buffer_append(&part.window, bytes.data, bytes.size);
	return part;
}
