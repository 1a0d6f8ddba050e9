#include "ftrace/translate/field_encoders.h"

#include "base/text.h"
#include "ftrace/translate/printk_text.h"

uint8_t *put_decimal(uint8_t *out, uint64_t value, bool is_signed)
{
	if (is_signed && value >> 63) {
		*out++ = '-';
		value = -value;
	}
	uint8_t *end = out + 1;
	for (uint64_t rest = value; rest >= 10; rest /= 10)
		end++;
	for (uint8_t *digit = end; digit > out; value /= 10)
		*--digit = (uint8_t)('0' + value % 10);
	return end;
}

uint8_t *put_hex(uint8_t *out, uint64_t value)
{
	*out++ = '0';
	*out++ = 'x';
	for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
		*out++ = (uint8_t) "0123456789abcdef"[value >> shift & 15];
	return out;
}

static bool needs_escape(uint8_t character)
{
	return character == '"' || character == '\\';
}

uint8_t *quote_in_place(uint8_t *start, const uint8_t *end)
{
	size_t size = (size_t)(end - start) + 2;
	for (const uint8_t *at = start; at < end; at++)
		size += needs_escape(*at);
	uint8_t *to = start + size;
	*--to = '"';
	while (end > start) {
		uint8_t character = *--end;
		*--to = character;
		if (needs_escape(character))
			*--to = '\\';
	}
	*start = '"';
	return start + size;
}

// Returns the data that the locator at `offset` points to, with NULL data if that lies outside the
// record. A locator is the word that a __data_loc or __rel_loc field holds:
//
//   31           16 15            0
//   |     size     |     start     |
//
// `start` counts from the start of the record, or for __rel_loc from the end of the locator. A
// locator of 2 bytes is only a start, and its data runs to the end of the record.
static struct page_record follow_locator(struct field_input in, size_t offset)
{
	const struct field_access *field = in.field;
	size_t start, size;
	if (UNLIKELY(field->size == 2)) {
		start = load_u16(in.record.data + offset, field->big_endian);
		size = in.record.size - MIN(start, in.record.size);
	} else {
		uint32_t locator = load_u32(in.record.data + offset, field->big_endian);
		start = locator & 0xffff;
		if (field->location == LOCATION_REL_LOC)
			start += offset + 4;
		size = locator >> 16;
	}
	// Empty data is valid wherever it claims to start.
	if (UNLIKELY(start + size > in.record.size))
		return (struct page_record){ size ? NULL : in.record.data, 0 };
	return (struct page_record){ in.record.data + start, size };
}

static struct page_record field_data(struct field_input in)
{
	const struct field_access *field = in.field;
	if (field->location != LOCATION_INLINE)
		return follow_locator(in, field->offset);
	return (struct page_record){ in.record.data + field->offset,
				     field->trailing ? in.record.size - field->offset
						     : field->size };
}

// Returns the field as an integer, without extending its sign.
static ALWAYS_INLINE uint64_t field_word(struct field_input in)
{
	return load_uint(in.record.data + in.field->offset, in.field->size, in.field->big_endian);
}

static uint8_t *encode_bytes(uint8_t *out, struct field_input in);

// A list is written as "{" and then each item with a comma after it. This replaces the last comma.
static uint8_t *close_list(uint8_t *out)
{
	if (out[-1] == ',')
		out--;
	*out = '}';
	return out + 1;
}

static uint8_t *put_elements(uint8_t *out, struct page_record data, size_t element_size,
			     bool is_signed, bool big_endian)
{
	*out++ = '{';
	for (size_t at = 0; at + element_size <= data.size; at += element_size) {
		uint64_t value = load_uint(data.data + at, element_size, big_endian);
		out = put_decimal(out, is_signed ? sign_extend(value, element_size) : value,
				  is_signed);
		*out++ = ',';
	}
	return close_list(out);
}

static NO_INLINE uint8_t *encode_array(uint8_t *out, struct field_input in)
{
	const struct field_access *field = in.field;
	if (field->target == TO_BYTES)
		return encode_bytes(out, in);
	struct page_record data = field_data(in);
	if (!data.data)
		return NULL;
	return put_elements(out, data, field->element_size, field->is_signed, field->big_endian);
}

static NO_INLINE uint8_t *encode_bytes(uint8_t *out, struct field_input in)
{
	struct page_record data = field_data(in);
	if (!data.data)
		return NULL;
	switch (in.field->target) {
	case TO_DISPLAY:
		return put_elements(out, data, 1, false, false);
	case TO_STRING:
		return put_string(out, data.data, data.size);
	case TO_BYTES:
		memcpy(out, data.data, data.size);
		return out + data.size;
	default:
		// An integer target, as for an IPv4 address. Perfetto expects the first byte in the
		// low bits.
		return varint_put(out, load_uint(data.data, data.size, false));
	}
}

// The field holds the packed arguments, and the long before it the address of their format.
static NO_INLINE uint8_t *encode_printk(uint8_t *out, struct field_input in)
{
	const struct field_access *field = in.field;
	struct span arguments = { in.record.data + field->offset, in.record.size - field->offset };
	uint64_t address = load_uint(in.record.data + field->offset - field->long_size,
				     field->long_size, field->big_endian);
	struct span format = printk_formats_find(&in.context->strings, address);
	// A module that was loaded after printk_formats was read has unknown formats. The raw words
	// are still worth having.
	if (!format.data)
		return encode_array(out, in);
	return printk_text_write(out, format, arguments, field, &in.context->pointers);
}

static uint8_t *put_listed_string(uint8_t *out, struct page_record text)
{
	out = quote_in_place(out, put_string(out, text.data, text.size));
	*out = ',';
	return out + 1;
}

static NO_INLINE uint8_t *encode_fixed_strings(uint8_t *out, struct field_input in)
{
	const uint8_t *data = in.record.data + in.field->offset;
	*out++ = '{';
	for (size_t at = 0; at < in.field->size; at += in.field->element_size)
		out = put_listed_string(out,
					(struct page_record){ data + at, in.field->element_size });
	return close_list(out);
}

static NO_INLINE uint8_t *encode_located_strings(uint8_t *out, struct field_input in)
{
	*out++ = '{';
	for (size_t at = 0; at < in.field->size; at += 4) {
		struct page_record text = follow_locator(in, in.field->offset + at);
		if (!text.data)
			return NULL;
		// Even an empty string has its NUL, so a size of 0 is a string that the probe could
		// not read.
		if (text.size)
			out = put_listed_string(out, text);
		else
			out = (uint8_t *)stpcpy((char *)out, "(fault),");
	}
	return close_list(out);
}

// A bitmap is an array of longs. As text it is the numbers of its set bits. As an integer it fails
// if a bit above 63 is set.
static NO_INLINE uint8_t *encode_mask(uint8_t *out, struct field_input in)
{
	const struct field_access *field = in.field;
	struct page_record data = field_data(in);
	if (!data.data)
		return NULL;
	size_t word_size = data.size % field->long_size ? 1 : field->long_size;
	bool as_integer = field->target & TO_INTEGER;
	uint64_t low_bits = 0;
	uint8_t *end = out;
	*end++ = '{';
	for (size_t at = 0; at < data.size; at += word_size) {
		for (uint64_t word = load_uint(data.data + at, word_size, field->big_endian); word;
		     word &= word - 1) {
			size_t bit = 8 * at + (size_t)__builtin_ctzll(word);
			if (as_integer && bit >= 64)
				return NULL;
			low_bits |= UINT64_C(1) << bit % 64;
			end = put_decimal(end, bit, false);
			*end++ = ',';
		}
	}
	return as_integer ? varint_put(out, low_bits) : close_list(end);
}

// Nothing, unless the mask has a bit that an integer cannot hold.
static NO_INLINE uint8_t *encode_wide_mask(uint8_t *out, struct field_input in)
{
	struct field_access narrow = *in.field;
	narrow.target = TO_UINT64;
	if (encode_mask(out, (struct field_input){ &narrow, in.record, in.context }))
		return NULL;
	return encode_mask(out, in);
}

// True if a string holds all of the field. An array's unused end is zeros.
static bool is_all_text(struct page_record data, bool is_padded)
{
	while (is_padded && data.size && !data.data[data.size - 1])
		data.size--;
	for (size_t at = 0, size; at < data.size; at += size) {
		const char *text = (const char *)data.data + at;
		size = *text && strchr(TEXT_SPACE, *text)
			       ? 1
			       : text_printable_size(text, data.size - at);
		if (!size)
			return false;
	}
	return true;
}

// Nothing, unless the field's text leaves something out.
static NO_INLINE uint8_t *encode_binary(uint8_t *out, struct field_input in)
{
	struct page_record data = field_data(in);
	if (!data.data || is_all_text(data, in.field->location == LOCATION_INLINE))
		return NULL;
	return put_elements(out, data, 1, false, false);
}

// The session must have symbols.
static uint64_t code_address(struct field_input in)
{
	uint64_t word = field_word(in);
	if (LIKELY(!in.field->is_from_text_start))
		return word;
	uint64_t start = kallsyms_text_start(in.context->pointers.policy.symbols);
	return start ? start + (in.field->is_signed ? sign_extend(word, in.field->size) : word) : 0;
}

static NO_INLINE uint8_t *encode_symbol_name(uint8_t *out, struct field_input in)
{
	if (!in.context->pointers.policy.symbols)
		return NULL;
	struct span name = pointers_name(&in.context->pointers, code_address(in));
	return name.data ? mempcpy(out, name.data, name.size) : NULL;
}

static uint8_t *encode_symbol_id(uint8_t *out, struct field_input in)
{
	struct pointers *pointers = &in.context->pointers;
	uint64_t id = pointers->policy.symbols ? pointers_id(pointers, code_address(in)) : 0;
	return id ? varint_put(out, id) : NULL;
}

// A stack. A frame without a symbol has an empty name, so that the list lines up with the
// addresses.
static NO_INLINE uint8_t *encode_symbol_names(uint8_t *out, struct field_input in)
{
	const struct field_access *field = in.field;
	struct page_record data = field_data(in);
	if (!data.data)
		return NULL;
	data.size = MIN(data.size, FIELD_MAX_STACK_BYTES);
	bool has_any = false;
	*out++ = '{';
	for (size_t at = 0; at + field->element_size <= data.size; at += field->element_size) {
		struct span name = pointers_name(
			&in.context->pointers,
			load_uint(data.data + at, field->element_size, field->big_endian));
		has_any |= name.size;
		out = quote_in_place(out, name.size ? mempcpy(out, name.data, name.size) : out);
		*out++ = ',';
	}
	return has_any ? close_list(out) : NULL;
}

static uint8_t *put_number(uint8_t *out, const struct field_access *field, uint64_t value)
{
	if (LIKELY(field->target & TO_INTEGER))
		return varint_put(out, value);
	return put_decimal(out, value, field->is_signed);
}

static uint8_t *encode_integer(uint8_t *out, struct field_input in)
{
	uint64_t value = field_word(in);
	return put_number(out, in.field,
			  in.field->is_signed ? sign_extend(value, in.field->size) : value);
}

static uint8_t *encode_zigzag(uint8_t *out, struct field_input in)
{
	return varint_put(out, zigzag_encode(sign_extend(field_word(in), in.field->size)));
}

static uint8_t *encode_device(uint8_t *out, struct field_input in)
{
	return put_number(out, in.field, device_for_user_space(field_word(in)));
}

static uint8_t *encode_fixed_string(uint8_t *out, struct field_input in)
{
	return put_string(out, in.record.data + in.field->offset, in.field->size);
}

static uint8_t *encode_string(uint8_t *out, struct field_input in)
{
	if (UNLIKELY(in.field->target == TO_BYTES))
		return encode_bytes(out, in);
	struct page_record text = field_data(in);
	return text.data ? put_string(out, text.data, text.size) : NULL;
}

static uint8_t *encode_string_pointer(uint8_t *out, struct field_input in)
{
	uint64_t address = field_word(in);
	if (UNLIKELY(in.field->target & TO_INTEGER))
		return varint_put(out, address);
	return put_string_at(out, in.context, address);
}

static uint8_t *encode_pointer(uint8_t *out, struct field_input in)
{
	struct pointers *pointers = &in.context->pointers;
	if (LIKELY(in.field->target & TO_INTEGER))
		return varint_put(out, pointers_value(pointers, field_word(in)));
	uint8_t *end = encode_symbol_name(out, in);
	return end ? end : put_hex(out, pointers_unnamed(pointers, field_word(in)));
}

// A switch, not function pointers, so that the small encoders are inlined.
uint8_t *encode_field(uint8_t *out, struct field_input in)
{
	// The commonest types avoid the switch, for the reason given at enum operation in plan.h.
	if (in.field->type == FIELD_STRING_POINTER)
		return encode_string_pointer(out, in);
	if (in.field->type == FIELD_SYMBOL)
		return encode_pointer(out, in);
	if (in.field->type == FIELD_DATA_LOC)
		return encode_string(out, in);
#define AS_CASE(id, name, matcher, size, targets, own, traits, growth, encoder) \
	case FIELD_##id:                                                        \
		return encoder(out, in);
	switch ((enum field_type)in.field->type) {
		FIELD_TYPES(AS_CASE) // NOLINT(bugprone-branch-clone): types share encoders
	}
#undef AS_CASE
	return NULL;
}

void field_read_text(const struct field_access *field, struct page_record record,
		     const struct page_layout *layout, struct buffer *out)
{
	out->size = 0;
	uint8_t *start = buffer_reserve(out, (size_t)field_output_bound(field, layout));
	struct field_context unused = { 0 };
	const uint8_t *end = encode_field(start, (struct field_input){ field, record, &unused });
	out->size = end ? (size_t)(end - start) : 0;
}
