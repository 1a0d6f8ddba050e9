#include "convert/ctf/encoding.h"

enum {
	LENGTH_SIZE = 4
};

static NO_INLINE uint64_t measure_container(struct value *all, struct value *value, size_t *bytes);

// Returns a number that stands for the value's type, and adds its size to *bytes.
static ALWAYS_INLINE uint64_t measure(struct value *all, struct value *value, size_t *bytes)
{
	if (UNLIKELY(value->kind >= VALUE_LIST)) {
		size_t inner = 0; // so that the caller's sum can stay in a register
		uint64_t shape = measure_container(all, value, &inner);
		*bytes += inner;
		return shape;
	}
	*bytes += value->kind == VALUE_TEXT ? value->text.size + 1 : sizeof(uint64_t);
	return (uint64_t)value->size << 4 | value->kind;
}

static uint64_t measure_container(struct value *all, struct value *value, size_t *bytes)
{
	*bytes += LENGTH_SIZE;
	uint64_t members = VALUE_STRUCT; // the shape as a structure
	uint64_t first = 0;		 // the shape of the first element
	if (value->element_kind && value->element_kind != VALUE_TEXT) {
		*bytes += (size_t)value->count * value->size;
	} else {
		FOR_EACH(member, all + value->first, value->count) {
			uint64_t shape = measure(all, member, bytes);
			if (member == all + value->first)
				first = shape;
			if (shape != first)
				value->kind = VALUE_STRUCT;
			members = hash_mix(hash_bytes(members, member->name), shape);
		}
	}
	if (value->kind == VALUE_STRUCT)
		return members;
	if (value->element_kind)
		first = (uint64_t)value->size << 4 | value->element_kind;
	return hash_mix(hash_mix(VALUE_LIST, first), value->is_fixed ? value->count : 0);
}

struct ctf_shape ctf_measure(const struct ctf_fields *fields, uint64_t hash)
{
	size_t bytes = 0;
	FOR_EACH(value, fields->fields, fields->count)
		hash = (hash + measure(fields->all, value, &bytes)) * UINT64_C(0x9e3779b97f4a7c15);
	return (struct ctf_shape){ hash, bytes };
}

static NO_INLINE uint8_t *put_container(uint8_t *out, struct value *all, const struct value *value)
{
	if (value->kind == VALUE_LIST && !value->is_fixed) {
		store_le32(out, value->count);
		out += LENGTH_SIZE;
	}
	if (!value->element_kind || value->element_kind == VALUE_TEXT)
		return ctf_put_fields(out,
				      (struct ctf_fields){ all + value->first, all, value->count });
	FOR_EACH(element, all + value->first, value->count) {
		store_le64(out, element->number);
		out += value->size;
	}
	return out;
}

uint8_t *ctf_put_fields(uint8_t *out, struct ctf_fields fields)
{
	FOR_EACH(value, fields.fields, fields.count) {
		if (value->kind == VALUE_TEXT) {
			// A CTF string cannot contain a NUL, so the text is cut at its first.
			uint8_t *end = NULL;
			if (value->text.size)
				end = memccpy(out, value->text.data, 0, value->text.size);
			out = end ? end - 1 : out + value->text.size;
			*out++ = '\0';
		} else if (UNLIKELY(value->kind >= VALUE_LIST)) {
			out = put_container(out, fields.all, value);
		} else if (value->kind) {
			// The bytes beyond the number's size are overwritten by what follows.
			store_le64(out, value->number);
			out += value->size;
		}
	}
	return out;
}
