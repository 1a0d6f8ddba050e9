// The functions of wire/reader.h for the paths that every event takes. Any bytes are safe input.
#pragma once

#include "wire/reader.h"

// Packs the low 7 bits of each byte together.
static ALWAYS_INLINE uint64_t varint_gather(uint64_t word)
{
	word = (word & UINT64_C(0x007f007f007f007f)) | (word >> 1 & UINT64_C(0x3f803f803f803f80));
	word = (word & UINT64_C(0x00003fff00003fff)) | (word >> 2 & UINT64_C(0x0fffc0000fffc000));
	return (word & 0xfffffff) | (word >> 4 & UINT64_C(0x00fffffff0000000));
}

// `readable_end` may lie beyond `rest`: a whole word is loaded if it is there.
static ALWAYS_INLINE bool take_varint_quickly(struct span *rest, const void *readable_end,
					      uint64_t *value)
{
	const uint8_t *at = rest->data;
	if (rest->size && *at < 0x80) {
		*value = *at;
		*rest = (struct span){ at + 1, rest->size - 1 };
		return true;
	}
	if (UNLIKELY(!rest->size || (const uint8_t *)readable_end - at < VARINT_MAX_SIZE))
		return wire_take_varint(rest, value);
	uint64_t word = load_u64(at, false), ends = ~word & UINT64_C(0x8080808080808080);
	size_t size;
	if (LIKELY(ends)) {
		size = (size_t)__builtin_ctzll(ends) / 8 + 1;
		*value = varint_gather(word & (ends ^ (ends - 1)));
	} else {
		size = at[8] < 0x80 ? 9 : at[9] < 0x80 ? 10 : SIZE_MAX;
		*value = varint_gather(word) | (uint64_t)(at[8] & 0x7f) << 56 |
			 (uint64_t)(at[8] >> 7 & at[9]) << 63;
	}
	if (UNLIKELY(size > rest->size))
		return false;
	*rest = (struct span){ at + size, rest->size - size };
	return true;
}

// False, with `rest` as it was, unless it starts with that field and the field is under 128 bytes.
// The number must be below 16.
static ALWAYS_INLINE bool take_short_bytes(struct span *rest, uint32_t number, struct span *bytes)
{
	const uint8_t *at = rest->data;
	if (rest->size < 2 || at[0] != WIRE_TAG(number, WIRE_DELIMITED) || at[1] >= 0x80 ||
	    at[1] > rest->size - 2)
		return false;
	*bytes = (struct span){ at + 2, at[1] };
	*rest = (struct span){ at + 2 + at[1], rest->size - 2 - at[1] };
	return true;
}

// The same for an integer.
static ALWAYS_INLINE bool take_number_field(struct span *rest, const void *readable_end,
					    uint32_t number, uint64_t *value)
{
	const uint8_t *at = rest->data;
	if (rest->size < 2 || at[0] != WIRE_TAG(number, WIRE_VARINT))
		return false;
	struct span after = { at + 1, rest->size - 1 };
	if (!take_varint_quickly(&after, readable_end, value))
		return false;
	*rest = after;
	return true;
}

// It does not set `whole`.
static ALWAYS_INLINE bool take_field_within(struct span *rest, const void *readable_end,
					    struct wire_field *field)
{
	const uint8_t *at = rest->data;
	if (rest->size < 2)
		return false;
	uint64_t tag = at[0];
	struct span after = { at + 1, rest->size - 1 };
	if (tag >= 0x80 && at[1] < 0x80) {
		tag = (tag & 0x7f) | (uint64_t)at[1] << 7;
		after = (struct span){ at + 2, rest->size - 2 };
	} else if (tag >= 0x80) {
		after = *rest;
		if (!wire_take_varint(&after, &tag) || tag > UINT32_MAX)
			return false;
	}
	field->number = (uint32_t)(tag >> 3);
	field->type = tag & 7;
	field->value = 0;
	field->bytes = NO_BYTES;
	if (field->type == WIRE_VARINT) {
		if (UNLIKELY(!field->number ||
			     !take_varint_quickly(&after, readable_end, &field->value)))
			return false;
		*rest = after;
		return true;
	}
	at = after.data;
	if (LIKELY(field->type == WIRE_DELIMITED && field->number && after.size && *at < 0x80 &&
		   *at < after.size)) {
		field->bytes = (struct span){ at + 1, *at };
		*rest = (struct span){ at + 1 + *at, after.size - 1 - *at };
		return true;
	}
	// Copies, so that the caller's can stay in registers.
	struct span moved = *rest;
	struct wire_field taken = { 0 };
	bool is_whole = wire_take_field(&moved, &taken);
	*rest = moved;
	*field = taken;
	return is_whole;
}

static ALWAYS_INLINE const void *span_end(struct span span)
{
	return span.size ? (const uint8_t *)span.data + span.size : span.data;
}

static ALWAYS_INLINE bool take_field_quickly(struct span *rest, struct wire_field *field)
{
	return take_field_within(rest, span_end(*rest), field);
}
