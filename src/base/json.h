// Appends JSON to a buffer, with commas where they are needed. `key` names the value inside an
// object, and must need no escaping. It is NULL inside an array and at the top level.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/span.h"
#include "base/string_list.h"

enum {
	JSON_MAX_ESCAPE_SIZE = 6 // one byte can become \u0000
};

// Writes the text as the inside of a JSON string, and returns the end. Any bytes are safe input:
// invalid UTF-8 becomes U+FFFD, and control characters are escaped. `out` must have room for
// JSON_MAX_ESCAPE_SIZE bytes for each byte of the text.
uint8_t *json_escape(uint8_t *out, struct span text);

// These start and end an object or an array. `bracket` is the character to write.
void json_open(struct buffer *out, const char *key, char bracket);
void json_close(struct buffer *out, char bracket);

// Begins a value, whose text the caller appends.
void json_key(struct buffer *out, const char *key);
void json_bool(struct buffer *out, const char *key, bool value);
// Escapes the text as json_escape does. A NULL text is written as null.
void json_string(struct buffer *out, const char *key, const char *text);
void json_uint(struct buffer *out, const char *key, uint64_t value);
void json_strings(struct buffer *out, const char *key, const struct strings *list); // as an array

#define JSON_NULL UINT64_MAX
void json_uint_or_null(struct buffer *out, const char *key, uint64_t value); // null for JSON_NULL
