// Inline variants of the functions of wire/reader.h, for the loops that every event of a trace
// passes through. They handle the common shapes themselves, and leave the rest to wire/reader.h.
// Any bytes are safe input. Each returns false, and leaves `rest` unchanged, if it takes nothing.
//
// `readable_end` is the end of the memory that may be read. It may lie beyond the end of `rest`,
// which lets a varint near that end be loaded as one word.
#pragma once

#include "wire/reader.h"

// Packs the low 7 bits of each byte together. This is the inverse of varint_spread.
static ALWAYS_INLINE uint64_t varint_gather(uint64_t word)
{
	word = (word & UINT64_C(0x007f007f007f007f)) | (word >> 1 & UINT64_C(0x3f803f803f803f80));
	word = (word & UINT64_C(0x00003fff00003fff)) | (word >> 2 & UINT64_C(0x0fffc0000fffc000));
	return (word & 0xfffffff) | (word >> 4 & UINT64_C(0x00fffffff0000000));
}

// Like wire_take_varint, but decodes up to 8 bytes at once. The loop of varint_decode mispredicts
// its end when lengths vary, as those of an event's fields do: on x86-64 it took 10.6 ns for a
// varint of random length, against 6.0 ns for this. At a constant length the two were equal.
static ALWAYS_INLINE bool fast_take_varint(struct span *rest, const void *readable_end,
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
	uint64_t word = load_u64(at, false);
	// `ends` has a bit for each byte without a continuation bit. The lowest marks the last
	// byte.
	uint64_t ends = ~word & UINT64_C(0x8080808080808080);
	size_t size;
	if (LIKELY(ends)) {
		size = (size_t)__builtin_ctzll(ends) / 8 + 1;
		uint64_t own_bytes = ends ^ (ends - 1);
		*value = varint_gather(word & own_bytes);
	} else if (at[8] < 0x80) {
		size = 9;
		*value = varint_gather(word) | (uint64_t)at[8] << 56;
	} else if (at[9] < 0x80) {
		size = 10;
		*value = varint_gather(word) | (uint64_t)(at[8] & 0x7f) << 56 |
			 (uint64_t)at[9] << 63;
	} else {
		return false;
	}
	if (UNLIKELY(size > rest->size))
		return false;
	*rest = (struct span){ at + size, rest->size - size };
	return true;
}

// Takes the next field if it is a delimited one of that number, with under 128 bytes. The number
// must be below 16, so that the tag is one byte.
static ALWAYS_INLINE bool fast_take_short_bytes(struct span *rest, uint32_t number,
						struct span *bytes)
{
	const uint8_t *at = rest->data;
	if (rest->size < 2 || at[0] != WIRE_TAG(number, WIRE_DELIMITED) || at[1] >= 0x80 ||
	    at[1] > rest->size - 2)
		return false;
	*bytes = (struct span){ at + 2, at[1] };
	*rest = (struct span){ at + 2 + at[1], rest->size - 2 - at[1] };
	return true;
}

// Takes the next field if it is a varint of that number, which must be below 16.
static ALWAYS_INLINE bool fast_take_uint(struct span *rest, const void *readable_end,
					 uint32_t number, uint64_t *value)
{
	const uint8_t *at = rest->data;
	if (rest->size < 2 || at[0] != WIRE_TAG(number, WIRE_VARINT))
		return false;
	struct span after = { at + 1, rest->size - 1 };
	if (!fast_take_varint(&after, readable_end, value))
		return false;
	*rest = after;
	return true;
}

// Like wire_take_field, except that field->whole is not set.
static ALWAYS_INLINE bool fast_take_field_within(struct span *rest, const void *readable_end,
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
			     !fast_take_varint(&after, readable_end, &field->value)))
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
	// The call gets copies, so that the caller's variables can stay in registers.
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

// For when nothing beyond `rest` may be read.
static ALWAYS_INLINE bool fast_take_field(struct span *rest, struct wire_field *field)
{
	return fast_take_field_within(rest, span_end(*rest), field);
}
