// Loads an integer field of any size and byte order from a record, without a branch on the size.
//
// A load always reads 8 bytes, which PAGE_SLACK allows. It moves the field to the high end of the
// word, and a shift to the right then drops the other bytes and extends the sign.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ftrace/translate/field_types.h"

struct number_step {
	uint32_t offset;
	uint8_t shift; // 64 minus the field's width in bits
	bool is_signed;
};

// The field must have from 1 to 8 bytes.
static inline struct number_step number_step_of(const struct field_access *field)
{
	return (struct number_step){ .offset = field->offset,
				     .shift = (uint8_t)(64 - 8 * field->size),
				     .is_signed = field->is_signed };
}

// Returns a word that has the field in its high bits.
static ALWAYS_INLINE uint64_t number_load_high(const struct number_step *step,
					       const uint8_t *record, bool big_endian)
{
	uint64_t word = load_u64(record + step->offset, big_endian);
	return big_endian ? word : word << step->shift;
}

static ALWAYS_INLINE uint64_t number_load_signed(const struct number_step *step,
						 const uint8_t *record, bool big_endian)
{
	return (uint64_t)((int64_t)number_load_high(step, record, big_endian) >> step->shift);
}

static ALWAYS_INLINE uint64_t number_load_unsigned(const struct number_step *step,
						   const uint8_t *record, bool big_endian)
{
	return number_load_high(step, record, big_endian) >> step->shift;
}

static ALWAYS_INLINE uint64_t number_load(const struct number_step *step, const uint8_t *record,
					  bool big_endian)
{
	return step->is_signed ? number_load_signed(step, record, big_endian)
			       : number_load_unsigned(step, record, big_endian);
}
