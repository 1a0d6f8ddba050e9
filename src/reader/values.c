#include "reader/values.h"

#include "reader/sorter.h"
#include "reader/types.h"
#include "trace_numbers.h"
#include "wire/fast_reader.h"

void values_deinit(struct values *values)
{
	free(values->items);
	buffer_deinit(&values->texts);
}

// Appends `count` values, which are not initialised, and returns the first. Earlier values may
// move.
static struct value *add_values(struct values *values, size_t count)
{
	if (UNLIKELY(values->capacity - values->count <= count)) {
		values->capacity = 2 * (values->count + count) + 16;
		values->items = xrealloc(values->items, values->capacity * sizeof(struct value));
	}
	values->count += count;
	return &values->items[values->count - count];
}

static bool is_full(struct values *values)
{
	if (values->count < VALUES_MAX)
		return false;
	values->was_cut = true;
	return true;
}

// Returns the declared `size` if the number fits in it, and else 8. A varint can hold any value,
// whatever its field declares.
static ALWAYS_INLINE uint8_t size_for(uint64_t number, uint8_t kind, uint8_t size)
{
	if (size == 8 || number < 0x80)
		return size;
	// Adding half the range moves a signed number that fits into the unsigned range.
	if (kind == VALUE_SIGNED)
		number += UINT64_C(1) << (8 * size - 1);
	return number >> 8 * size ? 8 : size;
}

// Appends an element to a list, whose elements must be the last values so far.
static void add_element(struct values *values, size_t list_index, struct value element)
{
	if (is_full(values))
		return;
	*add_values(values, 1) = element;
	struct value *list = &values->items[list_index];
	list->count++;
	if (element.kind != VALUE_TEXT)
		list->size = size_for(element.number, element.kind, list->size);
}

// Parses a list such as {7,-8,9}.
static void parse_number_list(struct values *values, size_t list, uint8_t kind, struct span text)
{
	uint64_t number = 0;
	bool is_negative = false, has_digits = false;
	FOR_EACH(at, (const uint8_t *)text.data, text.size) {
		unsigned digit = *at - (unsigned)'0';
		if (digit < 10) {
			number = 10 * number + digit;
			has_digits = true;
			continue;
		}
		if (has_digits)
			add_element(values, list,
				    (struct value){ .kind = kind,
						    .size = 8,
						    .number = is_negative ? -number : number });
		is_negative = *at == '-';
		has_digits = false;
		number = 0;
	}
}

// Parses a list such as {"a","b\"c",(fault)}. The items go to values->texts without their quotes
// and backslashes, and the caller has made room there.
static void parse_text_list(struct values *values, size_t list, struct span text)
{
	const uint8_t *bytes = text.data;
	for (size_t at = 1; at + 1 < text.size; at++) {
		uint8_t *start = values->texts.data + values->texts.size, *out = start;
		for (bool is_quoted = false; at + 1 < text.size && (is_quoted || bytes[at] != ',');
		     at++) {
			if (bytes[at] == '"') {
				is_quoted = !is_quoted;
				continue;
			}
			if (bytes[at] == '\\')
				at++;
			*out++ = bytes[at];
		}
		values->texts.size += (size_t)(out - start);
		add_element(values, list,
			    (struct value){ .kind = VALUE_TEXT,
					    .text = { start, (size_t)(out - start) } });
	}
}

// Collects every occurrence of the field in the message, packed or not.
static void read_repeated(struct values *values, size_t list, const struct type_field *field,
			  struct span body)
{
	struct value element = { .kind = field->kind, .size = 8 };
	for (struct wire_field item; fast_take_field(&body, &item);) {
		if (item.number != field->number)
			continue;
		element.number = item.value;
		if (item.type == WIRE_VARINT)
			add_element(values, list, element);
		while (wire_take_varint(&item.bytes, &element.number))
			add_element(values, list, element);
	}
}

static NO_INLINE void read_list(struct values *values, size_t index, const struct type_field *field,
				struct span bytes, struct span body)
{
	struct value *list = &values->items[index];
	if (list->kind != VALUE_NONE) // an earlier occurrence of the field has filled the list
		return;
	list->kind = VALUE_LIST;
	list->element_kind = field->kind;
	list->first = (uint32_t)values->count;
	list->count = 0;
	if (field->form == FORM_REPEATED) {
		read_repeated(values, index, field, body);
	} else if (field->form == FORM_BYTES) {
		FOR_EACH(byte, (const uint8_t *)bytes.data, bytes.size)
			add_element(
				values, index,
				(struct value){ .kind = field->kind, .size = 1, .number = *byte });
	} else if (field->kind == VALUE_TEXT) {
		// The first list makes room for all of the event's, so that no text moves.
		if (!values->texts.size)
			buffer_reserve(&values->texts, body.size);
		parse_text_list(values, index, bytes);
	} else {
		parse_number_list(values, index, field->kind, bytes);
	}
	list = &values->items[index];
	list->is_fixed = list->count && list->count == field->fixed_length;
}

size_t values_read_message(struct values *values, const struct event_type *type, struct span body)
{
	values->count = values->texts.size = 0;
	struct value *fields = add_values(values, type->field_count);
	if (type->field_count)
		memcpy(fields, type->blank, type->field_count * sizeof(*fields));
	struct span rest = body;
	const void *readable_end = (const uint8_t *)body.data + body.size + RECORD_SLACK;
	for (struct wire_field stored; fast_take_field_within(&rest, readable_end, &stored);) {
		size_t place = type_field_place(type, stored.number), index = place - 1;
		if (UNLIKELY(!place))
			continue;
		const struct type_field *field = &type->fields[index];
		struct value *value = &values->items[index];
		if (UNLIKELY(field->form != FORM_PLAIN)) {
			if (field->form == FORM_ZIGZAG)
				*value = (struct value){ .name = value->name,
							 .kind = VALUE_SIGNED,
							 .size = 8,
							 .number = zigzag_decode(stored.value) };
			else
				read_list(values, index, field, stored.bytes, body);
		} else if (stored.type == WIRE_DELIMITED) {
			value->kind = VALUE_TEXT;
			value->text = stored.bytes;
		} else {
			value->kind = field->kind == VALUE_TEXT ? VALUE_UNSIGNED : field->kind;
			value->number = stored.value;
			value->size = size_for(stored.value, value->kind, value->size);
		}
	}
	return type->field_count;
}

static size_t read_arguments(struct values *values, struct span message, uint32_t number);

static struct value read_argument(struct values *values, struct span message)
{
	static const uint8_t kinds[] = { [DEBUG_ANNOTATION_BOOL_VALUE] = VALUE_BOOL,
					 [DEBUG_ANNOTATION_UINT_VALUE] = VALUE_UNSIGNED,
					 [DEBUG_ANNOTATION_INT_VALUE] = VALUE_SIGNED,
					 [DEBUG_ANNOTATION_DOUBLE_VALUE] = VALUE_REAL,
					 [DEBUG_ANNOTATION_POINTER_VALUE] = VALUE_ADDRESS };
	struct value value = { .kind = VALUE_TEXT, .size = 8, .text = NO_BYTES };
	struct span rest = message;
	for (struct wire_field field; fast_take_field(&rest, &field);) {
		if (field.number == DEBUG_ANNOTATION_NAME) {
			value.name = field.bytes;
		} else if (field.number == DEBUG_ANNOTATION_STRING_VALUE) {
			value.kind = VALUE_TEXT;
			value.text = field.bytes;
		} else if (field.number < ARRAY_SIZE(kinds) && kinds[field.number]) {
			value.kind = kinds[field.number];
			value.number = field.value;
		} else {
			// The decoder leaves `nested_value` as the type of a container, which may
			// be empty.
			bool is_dict = field.number == DEBUG_ANNOTATION_DICT_ENTRIES ||
				       (field.number == DEBUG_ANNOTATION_NESTED_VALUE &&
					field.value == DEBUG_ANNOTATION_NESTED_VALUE_DICT);
			value.kind = is_dict ? VALUE_STRUCT : VALUE_LIST;
		}
	}
	if (value.kind == VALUE_STRUCT || value.kind == VALUE_LIST) {
		value.first = (uint32_t)values->count;
		value.count = (uint32_t)read_arguments(values, message,
						       value.kind == VALUE_STRUCT
							       ? DEBUG_ANNOTATION_DICT_ENTRIES
							       : DEBUG_ANNOTATION_ARRAY_VALUES);
	}
	return value;
}

// Decodes the DebugAnnotations that have that field number, and returns their count. Their places
// are added first, so that they are adjacent and their own members come after them all.
static size_t read_arguments(struct values *values, struct span message, uint32_t number)
{
	size_t first = values->count, done = 0;
	struct wire_field field;
	for (struct span rest = message; fast_take_field(&rest, &field);)
		if (field.number == number && !is_full(values))
			add_values(values, 1);
	for (size_t count = values->count - first;
	     done < count && fast_take_field(&message, &field);) {
		if (field.number != number)
			continue;
		struct value value = read_argument(values, field.bytes);
		values->items[first + done++] = value;
	}
	return done;
}

size_t values_read_arguments(struct values *values, struct span arguments)
{
	values->count = 0;
	return read_arguments(values, arguments, TRACK_EVENT_DEBUG_ANNOTATIONS);
}
