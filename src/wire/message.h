// Conveniences for protobuf-c messages, such as configs.
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/buffer.h"
#include "base/span.h"

// Sets an optional scalar field, and marks it present.
#define PB_SET(message, field, value) ((message)->has_##field = 1, (message)->field = (value))

// Declares a message pointer that is freed when it leaves its scope.
#define AUTO_MESSAGE __attribute__((cleanup(message_cleanup)))

static inline ProtobufCBinaryData message_bytes(struct span bytes)
{
	return (ProtobufCBinaryData){ bytes.size, (uint8_t *)bytes.data };
}

static inline struct span message_span(ProtobufCBinaryData bytes)
{
	return (struct span){ bytes.data, bytes.len };
}

// Frees an unpacked message. Accepts NULL.
void message_free(void *message);
void message_cleanup(void *place);

// Replaces the buffer's contents with the message's bytes, and returns them.
ProtobufCBinaryData message_pack(const void *message, struct buffer *storage);

// A deep copy, for message_free.
void *message_clone(const void *message);
