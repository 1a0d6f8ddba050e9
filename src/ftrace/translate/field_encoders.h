// The encoders that the table in field_types.h names. Each writes one value, without its tag or
// length, and returns the end of the value, or NULL if the record holds no usable one. An encoder
// may overwrite up to field_output_bound() bytes, and read up to PAGE_SLACK past the record.
#pragma once

#include "ftrace/format/printk_formats.h"
#include "ftrace/translate/field_types.h"
#include "ftrace/translate/pointers.h"
#include "wire/varint.h"

#ifdef __SSE2__
#include <emmintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

// The state that the encoders of one session share.
struct field_context {
	struct pointers pointers;
	struct printk_formats strings;
};

// What an encoder works on. The record is known to cover the field's offset and size.
struct field_input {
	const struct field_access *field;
	struct page_record record;
	struct field_context *context;
};

// Runs the encoder of the field's type.
uint8_t *encode_field(uint8_t *out, struct field_input in);

// Both write a number as text without a NUL, and return its end. put_hex starts with "0x".
uint8_t *put_decimal(uint8_t *out, uint64_t value, bool is_signed);
uint8_t *put_hex(uint8_t *out, uint64_t value);

// Puts quotes around start..end and escapes the quotes and backslashes in it. Returns the new end.
uint8_t *quote_in_place(uint8_t *start, const uint8_t *end);

// Copies text up to its first NUL or `limit` bytes, and returns the end of the copy. It moves up to
// 16 bytes at a time, so it reads and writes that far past the end. In each round, `clean` is the
// number of bytes before the first NUL.
static ALWAYS_INLINE uint8_t *put_string(uint8_t *out, const uint8_t *text, size_t limit)
{
	for (size_t at = 0;;) {
#if defined(__SSE2__)
		__m128i word = _mm_loadu_si128((const __m128i *)(text + at));
		_mm_storeu_si128((__m128i *)(out + at), word);
		unsigned nuls =
			(unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(word, _mm_setzero_si128()));
		size_t clean = (size_t)__builtin_ctz(nuls | 1U << sizeof(word));
#elif defined(__ARM_NEON) && !HOST_IS_BIG_ENDIAN
		uint8x16_t word = vld1q_u8(text + at);
		vst1q_u8(out + at, word);
		// Narrowing leaves four bits for each byte.
		uint8x8_t nibbles =
			vshrn_n_u16(vreinterpretq_u16_u8(vceqq_u8(word, vdupq_n_u8(0))), 4);
		uint64_t nuls = vget_lane_u64(vreinterpret_u64_u8(nibbles), 0);
		size_t clean = nuls ? (size_t)__builtin_ctzll(nuls) / 4 : sizeof(word);
#else
		uint64_t word = load_u64(text + at, false);
		store_le64(out + at, word);
		// The lowest bit that this sets is the top bit of the first zero byte.
		uint64_t nuls = (word - UINT64_C(0x0101010101010101)) & ~word &
				UINT64_C(0x8080808080808080);
		size_t clean = nuls ? (size_t)__builtin_ctzll(nuls) / 8 : sizeof(word);
#endif
		at += clean;
		if (nuls || at >= limit)
			return out + MIN(at, limit);
	}
}

// Writes the kernel's constant string at an address, or else the address.
static ALWAYS_INLINE uint8_t *put_string_at(uint8_t *out, const struct field_context *context,
					    uint64_t address)
{
	struct span text = printk_formats_find(&context->strings, address);
	return text.data ? put_string(out, text.data, text.size) : put_hex(out, address);
}

// The kernel packs a device as 12 + 20 bits. Perfetto wants what stat() gives in st_dev.
static ALWAYS_INLINE uint64_t device_for_user_space(uint64_t device)
{
	uint64_t major = device >> 20, minor = device & 0xfffff;
	return (major & 0xfffff000) << 32 | (major & 0xfff) << 8 | (minor & 0xffffff00) << 12 |
	       (minor & 0xff);
}

// Replaces the contents of `out` with the text of a field that has the trait QUOTED but not
// POINTED. A malformed one is empty.
void field_read_text(const struct field_access *field, struct page_record record,
		     const struct page_layout *layout, struct buffer *out);
