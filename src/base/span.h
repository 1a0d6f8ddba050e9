// A borrowed run of bytes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"

struct span {
	const void *data;
	size_t size;
};

#define NO_BYTES ((struct span){ 0 })

// The buffer's contents. The span is valid until the buffer changes.
static inline struct span span_of(const struct buffer *buffer)
{
	return (struct span){ buffer->data, buffer->size };
}

// Without its NUL.
static inline struct span span_of_text(const char *text)
{
	return (struct span){ text, strlen(text) };
}

// What follows the first `offset` bytes, which must exist.
static inline struct span span_from(struct span span, size_t offset)
{
	if (!offset) // the data may be NULL, to which C does not even let 0 be added
		return span;
	return (struct span){ (const uint8_t *)span.data + offset, span.size - offset };
}

static inline bool span_equal(struct span a, struct span b)
{
	return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

// A copy up to the first NUL, which the caller frees.
static inline char *span_to_text(struct span span)
{
	return xstrndup(span.size ? span.data : "", span.size);
}

static inline size_t spans_size(const struct span *pieces, size_t count)
{
	size_t size = 0;
	FOR_EACH(piece, pieces, count)
		size += piece->size;
	return size;
}

static inline void buffer_append_spans(struct buffer *buffer, const struct span *pieces,
				       size_t count)
{
	FOR_EACH(piece, pieces, count)
		buffer_append(buffer, piece->data, piece->size);
}
