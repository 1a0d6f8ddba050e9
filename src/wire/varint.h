// Protobuf's base-128 integers. Each byte holds 7 bits of the value, the lowest first, below a
// continuation bit that is set in every byte but the last:
//
//   300 = 0b10_0101100  ->  | 1 0101100 | 0 0000010 |
//
// The encoders run for every field of every event, so they avoid branches by storing more bytes
// than the value needs. Each says how much room it needs, and returns the end of the value.
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __LZCNT__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_acle.h>
#endif

#include "base/bytes.h"
#include "base/macros.h"

enum wire_type {
	WIRE_VARINT = 0,
	WIRE_FIXED64 = 1,
	WIRE_DELIMITED = 2,
	WIRE_FIXED32 = 5
};

#define WIRE_TAG(number, type) ((uint32_t)(number) << 3 | (type))

enum {
	VARINT_MAX_SIZE = 10,
	VARINT_PADDED_SIZE = 4,
};

// Decodes the varint at the start of `size` bytes, and returns its length. Returns 0 if it does not
// end within those bytes, or within VARINT_MAX_SIZE. Each byte is read once.
static inline size_t varint_decode(const uint8_t *bytes, size_t size, uint64_t *value)
{
	*value = 0;
	for (size_t i = 0; i < size && i < VARINT_MAX_SIZE; i++) {
		uint8_t byte = bytes[i];
		*value |= (uint64_t)(byte & 0x7f) << 7 * i;
		if (byte < 0x80)
			return i + 1;
	}
	return 0;
}

// Decodes a varint that this program wrote, and so is known to be whole, and moves *from past it.
static inline uint64_t varint_take_trusted(const uint8_t **from)
{
	uint64_t value;
	*from += varint_decode(*from, VARINT_MAX_SIZE, &value);
	return value;
}

// The layout of a varint, indexed by the number of leading zero bits of its value. The two tables
// share a struct so that a loop needs only one register to address both.
extern const struct varint_shapes {
	uint64_t continuations[65]; // the continuation bits of the first 8 bytes
	size_t sizes[65];
} varint_shapes __attribute__((visibility("hidden")));

// Moves each 7 bits of the low 56 into a byte of their own.
static ALWAYS_INLINE uint64_t varint_spread(uint64_t value)
{
#if defined(__BMI2__) && defined(__x86_64__)
	return _pdep_u64(value, UINT64_C(0x7f7f7f7f7f7f7f7f));
#else
	value = (uint32_t)value | value >> 28 << 32;
	value = (value & UINT64_C(0x00003fff00003fff)) |
		(value << 2 & UINT64_C(0x3fff00003fff0000));
	return value + (value & UINT64_C(0x3f803f803f803f80));
#endif
}

// Like varint_spread for the low 28 bits. The result is shifted left by `shift`, a constant.
static ALWAYS_INLINE uint64_t varint_spread28(uint64_t value, unsigned shift)
{
#if defined(__BMI2__) && defined(__x86_64__)
	return _pdep_u64(value, UINT64_C(0x7f7f7f7f) << shift);
#else
	uint32_t halves = ((uint32_t)value & 0x3fff) | ((uint32_t)value << 2 & 0x3fff0000);
	return (uint64_t)(halves + (halves & 0x3f803f80)) << shift;
#endif
}

// The value's index into varint_shapes.
static ALWAYS_INLINE size_t varint_class(uint64_t value)
{
#if defined(__LZCNT__) && defined(__x86_64__)
	return _lzcnt_u64(value);
#elif defined(__aarch64__)
	return __clzll(value); // unlike the builtin, defined for 0
#else
	return (size_t)__builtin_clzll(value | 1);
#endif
}

// For a value below 256. Always stores 2 bytes: bit 7 of the value serves as the continuation bit,
// and if it is set, the second byte is 1.
static ALWAYS_INLINE uint8_t *varint_put_byte(uint8_t *out, size_t byte)
{
	store_le16(out, (uint16_t)(byte | 0x100));
	return out + 1 + (byte >> 7);
}

// For a value below 2^14. Always stores 2 bytes.
static ALWAYS_INLINE uint8_t *varint_put14(uint8_t *out, size_t value)
{
	size_t high = value & 0x3f80, is_long = high != 0;
	store_le16(out, (uint16_t)(value + high + 0x80 * is_long));
	return out + 1 + is_long;
}

// For a value below 2^28. Always stores 4 bytes.
static ALWAYS_INLINE uint8_t *varint_put28(uint8_t *out, uint64_t value)
{
	uint32_t bytes = (uint32_t)varint_spread28(value, 0);
	size_t class = varint_class(sizeof(size_t) == 4 ? (uint32_t)value : value);
	store_le32(out, bytes | (uint32_t)varint_shapes.continuations[class]);
	return out + varint_shapes.sizes[class];
}

#if SIZE_MAX > UINT32_MAX
// May store VARINT_MAX_SIZE bytes.
static ALWAYS_INLINE uint8_t *varint_put(uint8_t *out, uint64_t value)
{
	// This store is for the ninth byte, which is the value's top byte as it stands: bit 63 is
	// set exactly if a tenth byte follows, and the tenth byte is always 1.
	store_le64(out + 1, value);
	out[9] = 1;
	uint64_t low_bytes = varint_spread(value);
	size_t class = varint_class(value);
	store_le64(out, low_bytes | varint_shapes.continuations[class]);
	return out + varint_shapes.sizes[class];
}

// May store 8 bytes.
static ALWAYS_INLINE uint8_t *varint_put32(uint8_t *out, uint32_t value)
{
	uint64_t bytes = varint_spread(value);
	size_t class = varint_class(value);
	store_le64(out, bytes | varint_shapes.continuations[class]);
	return out + varint_shapes.sizes[class];
}
#else
// With registers of 32 bits, branches cost less than spreading all 64 would.
static ALWAYS_INLINE uint8_t *varint_put_continued28(uint8_t *out, uint32_t value)
{
	store_le32(out, (uint32_t)varint_spread28(value, 0) | 0x80808080);
	return out + 4;
}

static ALWAYS_INLINE uint8_t *varint_put32(uint8_t *out, uint32_t value)
{
	if (value < 1 << 8)
		return varint_put_byte(out, value);
	if (value < 1 << 28)
		return varint_put28(out, value);
	out = varint_put_continued28(out, value);
	*out = (uint8_t)(value >> 28);
	return out + 1;
}

static ALWAYS_INLINE uint8_t *varint_put(uint8_t *out, uint64_t value)
{
	if (value <= UINT32_MAX)
		return varint_put32(out, (uint32_t)value);
	out = varint_put_continued28(out, (uint32_t)value);
	if (!(value >> 56))
		return varint_put28(out, (uint32_t)(value >> 28));
	return varint_put_byte(varint_put_continued28(out, (uint32_t)(value >> 28)),
			       (size_t)(value >> 56));
}
#endif

// Faster than varint_put where the value is almost always below 128.
static ALWAYS_INLINE uint8_t *varint_put_small(uint8_t *out, uint64_t value)
{
	if (UNLIKELY(value > 0x7f))
		return varint_put(out, value);
	*out = (uint8_t)value;
	return out + 1;
}

// Writes a value below 2^28 in exactly 4 bytes, so that room can be left before it is known.
static ALWAYS_INLINE uint8_t *varint_put_padded(uint8_t *out, uint32_t value)
{
	store_le32(out, (uint32_t)varint_spread28(value, 0) | 0x808080);
	return out + VARINT_PADDED_SIZE;
}

// Writes a field's tag and its value. May store 2 * VARINT_MAX_SIZE bytes.
uint8_t *varint_put_field(uint8_t *out, uint32_t number, uint64_t value);

// The slow path of varint_close.
uint8_t *varint_close_long(uint8_t *body, const uint8_t *end);

// Fills in the length of body..end, for which one byte was left before `body`. A longer length
// moves the body by up to 4 bytes. Returns the new end.
static ALWAYS_INLINE uint8_t *varint_close(uint8_t *body, uint8_t *end)
{
	if (UNLIKELY(end - body > 0x7f))
		return varint_close_long(body, end);
	body[-1] = (uint8_t)(end - body);
	return end;
}

// protobuf's sint64, in which a small negative number is short too: 0, -1, 1, -2 become 0, 1, 2, 3.
static inline uint64_t zigzag_encode(uint64_t value)
{
	return value << 1 ^ -(value >> 63);
}

static inline uint64_t zigzag_decode(uint64_t value)
{
	return value >> 1 ^ -(value & 1);
}
