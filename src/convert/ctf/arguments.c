#include "convert/ctf/arguments.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/varint.h"
#include "wire/writer.h"

enum {
	// Enough bytes for an argument's tags, its name's id and a number.
	FRAMING = 48,
};

uint64_t intern_text(struct interner *interner, uint32_t table, const char *text)
{
	struct buffer *key = &interner->key;
	key->size = 0;
	buffer_append(key, &table, sizeof(table));
	buffer_append(key, text, strlen(text));
	size_t count_before = interner->ids.count;
	size_t id = string_table_add(&interner->ids, span_of(key));
	if (id <= count_before)
		return id;

	AUTO(buffer_deinit) struct buffer packet = { 0 };
	size_t data = wire_begin(&packet, TRACE_PACKET_INTERNED_DATA);
	size_t entry = wire_begin(&packet, table);
	wire_uint(&packet, INTERNED_NAME_IID, id);
	wire_string(&packet, INTERNED_NAME_NAME, text);
	wire_end(&packet, entry);
	wire_end(&packet, data);
	sink_send(interner->sink, &packet);
	return id;
}

// The functions below run for every field of every event, so they write bytes directly where
// wire/writer.h would check for space at each step.
static ALWAYS_INLINE uint8_t *reserve(struct buffer *out, size_t size)
{
	if (LIKELY(out->capacity - out->size >= size + FRAMING))
		return out->data + out->size;
	return buffer_reserve(out, size + FRAMING);
}

// Opens a DebugAnnotation as wire_begin would, with a tag and one byte for the length, and writes
// its name unless that is NULL.
static ALWAYS_INLINE size_t begin_argument(struct interner *interner, struct buffer *out,
					   uint32_t number, const char *name)
{
	uint8_t *at = reserve(out, 0);
	size_t begun = out->size + 2;
	*at = (uint8_t)WIRE_TAG(number, WIRE_DELIMITED);
	at += 2;
	if (name) {
		uint64_t id = map_get(&interner->by_address, (uintptr_t)name);
		if (UNLIKELY(!id)) {
			id = intern_text(interner, INTERNED_DATA_DEBUG_ANNOTATION_NAMES, name);
			map_set(&interner->by_address, (uintptr_t)name, id);
		}
		*at = WIRE_TAG(DEBUG_ANNOTATION_NAME_IID, WIRE_VARINT);
		at = varint_put_small(at + 1, id);
	}
	out->size = (size_t)(at - out->data);
	return begun;
}

static ALWAYS_INLINE void end_argument(struct buffer *out, size_t begun)
{
	if (LIKELY(out->size - begun < 0x80))
		out->data[begun - 1] = (uint8_t)(out->size - begun);
	else
		wire_end(out, begun);
}

static ALWAYS_INLINE void put_integer(struct buffer *out, const bt_field *field, bool is_signed)
{
	uint8_t *at = reserve(out, 0);
	uint64_t value;
	if (is_signed) {
		*at = WIRE_TAG(DEBUG_ANNOTATION_INT_VALUE, WIRE_VARINT);
		value = (uint64_t)bt.field_integer_signed_get_value(field);
	} else {
		// Perfetto's UI shows only pointers in hex.
		const bt_field_class *class = bt.field_borrow_class_const(field);
		if (bt.field_class_integer_get_preferred_display_base(class) ==
		    BT_FIELD_CLASS_INTEGER_PREFERRED_DISPLAY_BASE_HEXADECIMAL)
			*at = WIRE_TAG(DEBUG_ANNOTATION_POINTER_VALUE, WIRE_VARINT);
		else
			*at = WIRE_TAG(DEBUG_ANNOTATION_UINT_VALUE, WIRE_VARINT);
		value = bt.field_integer_unsigned_get_value(field);
	}
	out->size = (size_t)(varint_put(at + 1, value) - out->data);
}

static void put_string(struct buffer *out, const char *text, size_t size)
{
	uint8_t *at = reserve(out, size);
	*at = WIRE_TAG(DEBUG_ANNOTATION_STRING_VALUE, WIRE_DELIMITED);
	at = varint_put_small(at + 1, size);
	at = mempcpy(at, text, size);
	out->size = (size_t)(at - out->data);
}

// A dictionary or an array is known by its entries, so an empty one needs the older NestedValue.
static void put_empty(struct buffer *out, int type)
{
	size_t begun = wire_begin(out, DEBUG_ANNOTATION_NESTED_VALUE);
	wire_int(out, DEBUG_ANNOTATION_NESTED_VALUE_NESTED_TYPE, type);
	wire_end(out, begun);
}

// Ranges may overlap, so a value has any number of labels.
static void put_enumeration(struct interner *interner, struct buffer *out, const bt_field *field,
			    bool is_signed)
{
	size_t begun = begin_argument(interner, out, DEBUG_ANNOTATION_DICT_ENTRIES, "value");
	put_integer(out, field, is_signed);
	end_argument(out, begun);
	bt_field_class_enumeration_mapping_label_array labels;
	uint64_t count;
	bt_field_enumeration_get_mapping_labels_status status;
	if (is_signed)
		status = bt.field_enumeration_signed_get_mapping_labels(field, &labels, &count);
	else
		status = bt.field_enumeration_unsigned_get_mapping_labels(field, &labels, &count);
	if (status != BT_FIELD_ENUMERATION_GET_MAPPING_LABELS_STATUS_OK)
		count = 0;
	begun = begin_argument(interner, out, DEBUG_ANNOTATION_DICT_ENTRIES, "labels");
	for (uint64_t i = 0; i < count; i++) {
		size_t label = begin_argument(interner, out, DEBUG_ANNOTATION_ARRAY_VALUES, NULL);
		put_string(out, labels[i], strlen(labels[i]));
		end_argument(out, label);
	}
	if (!count)
		put_empty(out, DEBUG_ANNOTATION_NESTED_VALUE_ARRAY);
	end_argument(out, begun);
}

static void add_field(struct interner *interner, struct buffer *out, uint32_t number,
		      const char *name, const bt_field *field, int depth);

// Returns the number of members.
static uint64_t add_members(struct interner *interner, struct buffer *out, uint32_t number,
			    const bt_field *structure, int depth)
{
	const bt_field_class *class = bt.field_borrow_class_const(structure);
	uint64_t count = bt.field_class_structure_get_member_count(class);
	for (uint64_t i = 0; i < count; i++)
		add_field(interner, out, number,
			  bt.field_class_structure_member_get_name(
				  bt.field_class_structure_borrow_member_by_index_const(class, i)),
			  ctf_member_at(structure, i), depth);
	return count;
}

static void put_container(struct interner *interner, struct buffer *out, const bt_field *field,
			  bt_field_class_type type, int depth)
{
	struct span blob;
	if (depth > CTF_MAX_DEPTH) {
		interner->too_deep++;
	} else if (type == BT_FIELD_CLASS_TYPE_STRUCTURE) {
		if (!add_members(interner, out, DEBUG_ANNOTATION_DICT_ENTRIES, field, depth))
			put_empty(out, DEBUG_ANNOTATION_NESTED_VALUE_DICT);
	} else if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_ARRAY)) {
		uint64_t count = bt.field_array_get_length(field);
		for (uint64_t i = 0; i < count; i++)
			add_field(interner, out, DEBUG_ANNOTATION_ARRAY_VALUES, NULL,
				  bt.field_array_borrow_element_field_by_index_const(field, i),
				  depth);
		if (!count)
			put_empty(out, DEBUG_ANNOTATION_NESTED_VALUE_ARRAY);
	} else if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_VARIANT)) {
		const char *name = bt.field_class_variant_option_get_name(
			bt.field_variant_borrow_selected_option_class_const(field));
		add_field(interner, out, DEBUG_ANNOTATION_DICT_ENTRIES, name ? name : "value",
			  bt.field_variant_borrow_selected_option_field_const(field), depth);
	} else if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_OPTION)) {
		const bt_field *value = bt.field_option_borrow_field_const(field);
		if (value)
			add_field(interner, out, DEBUG_ANNOTATION_DICT_ENTRIES, "value", value,
				  depth);
		else
			put_empty(out, DEBUG_ANNOTATION_NESTED_VALUE_DICT);
	} else if (ctf_blob(field, &blob)) {
		AUTO_FREE char *hex = text_of_hex(blob.data, blob.size);
		put_string(out, hex, 2 * blob.size);
	}
}

static void add_field(struct interner *interner, struct buffer *out, uint32_t number,
		      const char *name, const bt_field *field, int depth)
{
	size_t begun = begin_argument(interner, out, number, name);
	bt_field_class_type type = bt.field_get_class_type(field);
	bool is_signed = bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER);
	if (type == BT_FIELD_CLASS_TYPE_UNSIGNED_INTEGER ||
	    type == BT_FIELD_CLASS_TYPE_SIGNED_INTEGER)
		put_integer(out, field, is_signed);
	else if (type == BT_FIELD_CLASS_TYPE_STRING)
		put_string(out, bt.field_string_get_value(field),
			   (size_t)bt.field_string_get_length(field));
	else if (type == BT_FIELD_CLASS_TYPE_DOUBLE_PRECISION_REAL)
		wire_double(out, DEBUG_ANNOTATION_DOUBLE_VALUE,
			    bt.field_real_double_precision_get_value(field));
	else if (type == BT_FIELD_CLASS_TYPE_SINGLE_PRECISION_REAL)
		wire_double(out, DEBUG_ANNOTATION_DOUBLE_VALUE,
			    bt.field_real_single_precision_get_value(field));
	else if (bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_ENUMERATION))
		put_enumeration(interner, out, field, is_signed);
	else if (type == BT_FIELD_CLASS_TYPE_BOOL)
		wire_uint(out, DEBUG_ANNOTATION_BOOL_VALUE, bt.field_bool_get_value(field) != 0);
	else if (type == BT_FIELD_CLASS_TYPE_BIT_ARRAY)
		wire_uint(out, DEBUG_ANNOTATION_POINTER_VALUE,
			  bt.field_bit_array_get_value_as_integer(field));
	else
		put_container(interner, out, field, type, depth + 1);
	end_argument(out, begun);
}

void arguments_add_members(struct interner *interner, struct buffer *out, const bt_field *structure)
{
	if (structure)
		add_members(interner, out, TRACK_EVENT_DEBUG_ANNOTATIONS, structure, 0);
}

void arguments_add_group(struct interner *interner, struct buffer *out, const char *name,
			 const bt_field *structure)
{
	if (ctf_member_count(structure))
		add_field(interner, out, TRACK_EVENT_DEBUG_ANNOTATIONS, name, structure, 0);
}
