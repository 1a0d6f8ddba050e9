#include "base/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

enum {
	USUAL_TEXT_SIZE = 64
};

void buffer_deinit(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){ 0 };
}

uint8_t *buffer_reserve(struct buffer *buffer, size_t size)
{
	if (!buffer->data || buffer->capacity - buffer->size < size) {
		buffer->capacity = MAX(buffer->size + size, 2 * buffer->capacity + 32);
		buffer->data = xrealloc(buffer->data, buffer->capacity);
	}
	return buffer->data + buffer->size;
}

void buffer_trim(struct buffer *buffer)
{
	if (buffer->size)
		buffer->data = xrealloc(buffer->data, buffer->capacity = buffer->size);
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
	if (!size)
		return;
	memcpy(buffer_reserve(buffer, size), bytes, size);
	buffer->size += size;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	buffer_vprintf(buffer, format, args);
	va_end(args);
}

void buffer_vprintf(struct buffer *buffer, const char *format, va_list args)
{
	// Most texts fit at the first try. A longer one is formatted again once its size is known.
	va_list again;
	va_copy(again, args);
	char *end = (char *)buffer_reserve(buffer, USUAL_TEXT_SIZE);
	size_t room = buffer->capacity - buffer->size;
	int size = vsnprintf(end, room, format, args);
	if (size > 0 && (size_t)size >= room)
		size = vsnprintf((char *)buffer_reserve(buffer, (size_t)size + 1), (size_t)size + 1,
				 format, again);
	buffer->size += (size_t)MAX(size, 0);
	va_end(again);
}

void buffer_consume(struct buffer *buffer, size_t size)
{
	buffer->size -= size;
	if (size && buffer->size)
		memmove(buffer->data, buffer->data + size, buffer->size);
}

char *buffer_text(struct buffer *buffer)
{
	*buffer_reserve(buffer, 1) = '\0';
	return (char *)buffer->data;
}
