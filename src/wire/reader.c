#include "wire/reader.h"

#include "base/alloc.h"

bool wire_take_field(struct span *rest, struct wire_field *field)
{
	struct span after = *rest;
	uint64_t tag, size = 0;
	if (!wire_take_varint(&after, &tag) || tag >> 3 == 0 || tag > UINT32_MAX)
		return false;
	*field = (struct wire_field){ .number = (uint32_t)(tag >> 3), .type = tag & 7 };
	if (field->type == WIRE_VARINT) {
		if (!wire_take_varint(&after, &field->value))
			return false;
	} else if (field->type == WIRE_DELIMITED) {
		if (!wire_take_varint(&after, &size) || size > after.size)
			return false;
		field->bytes = (struct span){ after.data, (size_t)size };
	} else if (field->type == WIRE_FIXED32 || field->type == WIRE_FIXED64) {
		size = field->type == WIRE_FIXED32 ? 4 : 8;
		if (size > after.size)
			return false;
		field->value = load_uint(after.data, (size_t)size, false);
	} else {
		return false;
	}
	field->whole = (struct span){ rest->data, rest->size - after.size + (size_t)size };
	*rest = span_from(*rest, field->whole.size);
	return true;
}

bool wire_is_whole(struct span message)
{
	struct wire_field field;
	while (wire_take_field(&message, &field))
		continue;
	return !message.size;
}

uint64_t wire_get_uint_or(struct span message, uint32_t number, uint64_t if_absent)
{
	uint64_t value = if_absent;
	FOR_EACH_NUMBERED(field, message, number)
		value = field->value;
	return value;
}

uint64_t wire_get_uint(struct span message, uint32_t number)
{
	return wire_get_uint_or(message, number, 0);
}

struct span wire_get_bytes(struct span message, uint32_t number)
{
	struct span bytes = { 0 };
	FOR_EACH_NUMBERED(field, message, number)
		bytes = field->bytes;
	return bytes;
}

char *wire_get_string(struct span message, uint32_t number)
{
	return span_to_text(wire_get_bytes(message, number));
}

void wire_copy_except(struct buffer *out, struct span message, const uint32_t *numbers)
{
	FOR_EACH_FIELD(field, message) {
		const uint32_t *listed = numbers;
		while (*listed && *listed != field->number)
			listed++;
		if (!*listed)
			buffer_append(out, field->whole.data, field->whole.size);
	}
}

void wire_join(struct buffer *out, struct span message, uint32_t number)
{
	FOR_EACH_NUMBERED(part, message, number)
		buffer_append(out, part->bytes.data, part->bytes.size);
}
