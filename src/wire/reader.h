// Reads protobuf fields in place: every span that it returns points into the message. Any bytes are
// safe input. A field is a tag, which is the varint `number << 3 | type`, and then by its type:
//
//   WIRE_VARINT     | tag | varint                |
//   WIRE_FIXED32    | tag | 4 bytes               |
//   WIRE_FIXED64    | tag | 8 bytes               |
//   WIRE_DELIMITED  | tag | varint N | N bytes    |
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "wire/sink.h"
#include "wire/varint.h"

struct wire_field {
	uint32_t number;
	enum wire_type type;
	uint64_t value;	   // 0 for a delimited field
	struct span bytes; // of a delimited field; its data is NULL for any other
	struct span whole; // the field as it is encoded, from its tag on
};

// These two take one item off the front of `rest`. They return false, and leave `rest` unchanged,
// if it does not start with a whole item.
static inline bool wire_take_varint(struct span *rest, uint64_t *value)
{
	const uint8_t *bytes = rest->data;
	size_t size = varint_decode(bytes, rest->size, value);
	if (!size)
		return false;
	*rest = (struct span){ bytes + size, rest->size - size };
	return true;
}
bool wire_take_field(struct span *rest, struct wire_field *field);

// Declares `field` as a pointer to each field in turn, up to the end or the first damage. A `for`
// can declare only one type, so the unread rest of the message is kept in a second wire_field.
// NOLINTBEGIN(bugprone-macro-parentheses): `field` is a name being declared
#define FOR_EACH_FIELD(field, message)                                       \
	for (struct wire_field field##_both[2] = { { .whole = (message) } }, \
			       *field = field##_both + 1;                    \
	     wire_take_field(&field##_both[0].whole, field);)
// Like FOR_EACH_FIELD, but only for the fields of one number.
#define FOR_EACH_NUMBERED(field, message, wanted) \
	FOR_EACH_FIELD(field, message)            \
		if (field->number != (wanted))    \
			continue;                 \
		else
// NOLINTEND(bugprone-macro-parentheses)

// True if the message consists of whole fields. Nested messages are not looked into.
bool wire_is_whole(struct span message);

// These return the last field of that number, which is protobuf's rule for a field that is not
// repeated. For an absent field they return 0, a span whose data is NULL, and "".
uint64_t wire_get_uint(struct span message, uint32_t number);
struct span wire_get_bytes(struct span message, uint32_t number);
char *wire_get_string(struct span message, uint32_t number); // the caller frees it
uint64_t wire_get_uint_or(struct span message, uint32_t number, uint64_t if_absent);

// Appends the message's fields, except those whose numbers are in the list, which ends with 0.
void wire_copy_except(struct buffer *out, struct span message, const uint32_t *numbers);
// Appends the contents of each field of that number. Protobuf merges messages that are joined so.
void wire_join(struct buffer *out, struct span message, uint32_t number);
