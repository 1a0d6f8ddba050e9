// An array of bytes that grows as needed, and may move when it does. A zeroed struct is an empty
// buffer.
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

struct buffer {
	uint8_t *data;
	size_t size, capacity;
};

// Frees the bytes and leaves an empty buffer.
void buffer_deinit(struct buffer *buffer);

// Makes room for `size` more bytes and returns where they go. The caller raises buffer->size.
uint8_t *buffer_reserve(struct buffer *buffer, size_t size);

// Gives back the unused room, for a buffer that is kept for long.
void buffer_trim(struct buffer *buffer);
void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
PRINTF_LIKE(2, 3) void buffer_printf(struct buffer *buffer, const char *format, ...);
PRINTF_LIKE(2, 0) void buffer_vprintf(struct buffer *buffer, const char *format, va_list args);

// Removes the first `size` bytes.
void buffer_consume(struct buffer *buffer, size_t size);

// The contents as a C string, valid until the buffer changes.
char *buffer_text(struct buffer *buffer);
