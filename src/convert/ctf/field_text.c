#include "convert/ctf/field_text.h"

#include <inttypes.h>

#include "convert/ctf/arguments.h"

struct printer {
	struct buffer *out;
	uint64_t too_deep;
};

static void put_field(struct printer *p, const char *name, const bt_field *field, int depth);

static void put_quoted(struct buffer *out, const char *text)
{
	buffer_append(out, "\"", 1);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			buffer_append(out, "\\", 1);
		buffer_append(out, text, 1);
	}
	buffer_append(out, "\"", 1);
}

static void put_contents(struct printer *p, const bt_field *field, bt_field_class_type type,
			 int depth)
{
	struct span blob;
	if (depth > CTF_MAX_DEPTH) {
		p->too_deep++;
	} else if (type == BT_FIELD_CLASS_TYPE_STRUCTURE) {
		for (uint64_t i = 0; i < ctf_member_count(field); i++) {
			if (i)
				buffer_append(p->out, ",", 1);
			put_field(p, ctf_member_name(field, i), ctf_member_at(field, i), depth);
		}
	} else if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_ARRAY)) {
		for (uint64_t i = 0; i < bt.field_array_get_length(field); i++) {
			if (i)
				buffer_append(p->out, ",", 1);
			put_field(p, NULL,
				  bt.field_array_borrow_element_field_by_index_const(field, i),
				  depth);
		}
	} else if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_VARIANT)) {
		put_field(p,
			  bt.field_class_variant_option_get_name(
				  bt.field_variant_borrow_selected_option_class_const(field)),
			  bt.field_variant_borrow_selected_option_field_const(field), depth);
	} else if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_OPTION)) {
		const bt_field *value = bt.field_option_borrow_field_const(field);
		if (value)
			put_field(p, NULL, value, depth);
	} else if (ctf_blob(field, &blob)) {
		for (size_t i = 0; i < blob.size; i++)
			buffer_printf(p->out, "%02x", ((const uint8_t *)blob.data)[i]);
	}
}

// `name` may be NULL.
static void put_field(struct printer *p, const char *name, const bt_field *field, int depth)
{
	struct buffer *out = p->out;
	bt_field_class_type type = bt.field_get_class_type(field);
	uint64_t number;
	if (name)
		buffer_printf(out, "%s=", name);
	if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER)) {
		buffer_printf(out, "%" PRId64, bt.field_integer_signed_get_value(field));
	} else if (ctf_integer(field, &number)) {
		buffer_printf(out, "%" PRIu64, number);
	} else if (type == BT_FIELD_CLASS_TYPE_STRING) {
		put_quoted(out, ctf_text(field));
	} else if (type == BT_FIELD_CLASS_TYPE_DOUBLE_PRECISION_REAL) {
		buffer_printf(out, "%.17g", bt.field_real_double_precision_get_value(field));
	} else if (type == BT_FIELD_CLASS_TYPE_SINGLE_PRECISION_REAL) {
		buffer_printf(out, "%.9g", (double)bt.field_real_single_precision_get_value(field));
	} else if (type == BT_FIELD_CLASS_TYPE_BOOL) {
		buffer_printf(out, "%s", bt.field_bool_get_value(field) ? "true" : "false");
	} else if (type == BT_FIELD_CLASS_TYPE_BIT_ARRAY) {
		buffer_printf(out, "%#" PRIx64, bt.field_bit_array_get_value_as_integer(field));
	} else {
		buffer_append(out, "{", 1);
		put_contents(p, field, type, depth + 1);
		buffer_append(out, "}", 1);
	}
}

uint64_t ctf_field_text(struct buffer *out, const bt_field *field)
{
	struct printer printer = { out, 0 };
	put_field(&printer, NULL, field, 0);
	return printer.too_deep;
}
