#include "reader/track_events.h"

#include "trace_numbers.h"
#include "wire/fast_reader.h"
#include "wire/writer.h"

// Interned texts can make an event much larger than its packet.
static bool has_room(struct decoder *d, int depth)
{
	bool fits = depth < VALUE_MAX_DEPTH && d->scratch.size < PLAN_MAX_EVENT_BYTES;
	d->facts->unreadable += !fits;
	return fits;
}

// Rewrites the older form of nesting as the newer. Its type alone marks a container that is empty.
static void copy_nested(struct decoder *d, struct span nested, int depth)
{
	struct buffer *out = &d->scratch;
	struct span keys = nested;
	FOR_EACH_FIELD(field, nested) {
		bool is_entry = field->number == DEBUG_ANNOTATION_NESTED_VALUE_DICT_VALUES;
		if (field->number == DEBUG_ANNOTATION_NESTED_VALUE_NESTED_TYPE && field->value)
			wire_uint(out, DEBUG_ANNOTATION_NESTED_VALUE, field->value);
		else if (field->number == DEBUG_ANNOTATION_NESTED_VALUE_INT_VALUE)
			wire_uint(out, DEBUG_ANNOTATION_INT_VALUE, field->value);
		else if (field->number == DEBUG_ANNOTATION_NESTED_VALUE_DOUBLE_VALUE)
			wire_fixed(out, DEBUG_ANNOTATION_DOUBLE_VALUE, field->value, 8);
		else if (field->number == DEBUG_ANNOTATION_NESTED_VALUE_BOOL_VALUE)
			wire_uint(out, DEBUG_ANNOTATION_BOOL_VALUE, field->value);
		else if (field->number == DEBUG_ANNOTATION_NESTED_VALUE_STRING_VALUE)
			wire_span(out, DEBUG_ANNOTATION_STRING_VALUE, field->bytes);
		if ((!is_entry && field->number != DEBUG_ANNOTATION_NESTED_VALUE_ARRAY_VALUES) ||
		    !has_room(d, depth))
			continue;
		size_t begun = wire_begin(out, is_entry ? DEBUG_ANNOTATION_DICT_ENTRIES
							: DEBUG_ANNOTATION_ARRAY_VALUES);
		struct wire_field key = { 0 };
		while (is_entry && key.number != DEBUG_ANNOTATION_NESTED_VALUE_DICT_KEYS &&
		       wire_take_field(&keys, &key))
			continue;
		if (key.number == DEBUG_ANNOTATION_NESTED_VALUE_DICT_KEYS)
			wire_span(out, DEBUG_ANNOTATION_NAME, key.bytes);
		copy_nested(d, field->bytes, depth + 1);
		wire_end(out, begun);
	}
}

static void copy_argument(struct decoder *d, uint32_t number, struct span argument, int depth)
{
	struct buffer *out = &d->scratch;
	size_t begun = wire_begin(out, number);
	FOR_EACH_FIELD(field, argument) {
		if (!has_room(d, depth))
			break;
		switch (field->number) {
		case DEBUG_ANNOTATION_NAME_IID:
			wire_span(out, DEBUG_ANNOTATION_NAME,
				  decoder_interned(d, INTERNED_DATA_DEBUG_ANNOTATION_NAMES,
						   field->value));
			break;
		case DEBUG_ANNOTATION_STRING_VALUE_IID:
			wire_span(out, DEBUG_ANNOTATION_STRING_VALUE,
				  decoder_interned(d, INTERNED_DATA_DEBUG_ANNOTATION_STRING_VALUES,
						   field->value));
			break;
		case DEBUG_ANNOTATION_LEGACY_JSON_VALUE:
			wire_span(out, DEBUG_ANNOTATION_STRING_VALUE, field->bytes);
			break;
		case DEBUG_ANNOTATION_NESTED_VALUE:
			copy_nested(d, field->bytes, depth + 1);
			break;
		case DEBUG_ANNOTATION_DICT_ENTRIES:
		case DEBUG_ANNOTATION_ARRAY_VALUES:
			copy_argument(d, field->number, field->bytes, depth + 1);
			break;
		default:
			if (field->number <= DEBUG_ANNOTATION_NAME)
				buffer_append(out, field->whole.data, field->whole.size);
		}
	}
	wire_end(out, begun);
}

static void add_counter_value(struct buffer *out, const struct wire_field *field)
{
	size_t begun = wire_begin(out, TRACK_EVENT_DEBUG_ANNOTATIONS);
	wire_string(out, DEBUG_ANNOTATION_NAME, "value");
	if (field->number == TRACK_EVENT_COUNTER_VALUE)
		wire_uint(out, DEBUG_ANNOTATION_INT_VALUE, field->value);
	else
		wire_fixed(out, DEBUG_ANNOTATION_DOUBLE_VALUE, field->value, 8);
	wire_end(out, begun);
}

void decode_track_event(struct decoder *d, struct span event, struct record record)
{
	struct track_start start = { .uuid = d->sequence->default_track };
	struct span name = NO_BYTES;
	uint64_t type = 0;
	d->scratch.size = 0;
	for (struct wire_field field; take_field_quickly(&event, &field);) {
		if (field.number == TRACK_EVENT_TYPE)
			type = field.value;
		else if (field.number == TRACK_EVENT_TRACK_UUID)
			start.uuid = field.value;
		else if (field.number == TRACK_EVENT_NAME)
			name = field.bytes;
		else if (field.number == TRACK_EVENT_NAME_IID)
			name = decoder_interned(d, INTERNED_DATA_EVENT_NAMES, field.value);
		else if (field.number == TRACK_EVENT_DEBUG_ANNOTATIONS)
			copy_argument(d, field.number, field.bytes, 0);
		else if (field.number == TRACK_EVENT_COUNTER_VALUE ||
			 field.number == TRACK_EVENT_DOUBLE_COUNTER_VALUE)
			add_counter_value(&d->scratch, &field);
	}
	d->facts->unreadable += event.size != 0;
	record.type = type == TRACK_EVENT_TYPE_SLICE_BEGIN ? EVENT_BEGIN
		      : type == TRACK_EVENT_TYPE_SLICE_END ? EVENT_END
		      : type == TRACK_EVENT_TYPE_COUNTER   ? EVENT_COUNTER
							   : EVENT_INSTANT;
	start.name_size = name.size;
	uint8_t *out = sorter_open(d->sorter, &record, sizeof(start) + name.size + d->scratch.size);
	out = mempcpy(out, &start, sizeof(start));
	out = name.size ? mempcpy(out, name.data, name.size) : out;
	sorter_close(d->sorter,
		     d->scratch.size ? mempcpy(out, d->scratch.data, d->scratch.size) : out);
}
