// Converts between protobuf's text format and its binary form, for the types of wire/schema.h.
#pragma once

#include <stddef.h>

#include "base/buffer.h"
#include "base/failure.h"
#include "base/span.h"

enum {
	TEXT_FORMAT_MAX_SIZE = 4 << 20,
	TEXT_FORMAT_MAX_DEPTH = 32,
};

// Parses a message of the named type, and appends its binary form to `out`. For a mistake in the
// text it returns -EINVAL, with a message that starts with "SOURCE_NAME:LINE:COLUMN". `out` may
// then hold a part of the message.
int text_format_parse(const char *type_name, const char *source_name, const char *text, size_t size,
		      struct buffer *out, struct failure *err);

// Appends the text form of a binary message. This handles only the kinds of field that our own
// files have: messages, strings, enums, bools and unsigned varints.
void text_format_write(const char *type_name, struct span message, struct buffer *out);
// Appends the text in quotes, with the escapes of the text format.
void text_format_quote(struct buffer *out, const char *text);
