#include "reader/track_events.h"

#include "trace_numbers.h"
#include "wire/fast_reader.h"
#include "wire/writer.h"

// The size needs a limit because interned texts can make an event much larger than its packet.
static bool has_room(struct decoder *d, int depth)
{
	if (depth < VALUE_MAX_DEPTH && d->scratch.size < PLAN_MAX_EVENT_BYTES)
		return true;
	d->facts->unreadable++;
	return false;
}

// Rewrites a NestedValue, the older form of nesting, as the fields of a DebugAnnotation. The newer
// form cannot express an empty container, so the container's type is kept as a varint in
// `nested_value`.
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
		// A dictionary's keys are a repeated field of their own, in the order of its
		// values.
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

// Appends a DebugAnnotation to the scratch buffer as field `number`, with its interned texts
// written out.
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
			// The plain values and the name have the lowest numbers.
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

static enum event_kind kind_of(uint64_t track_event_type)
{
	switch (track_event_type) {
	case TRACK_EVENT_TYPE_SLICE_BEGIN:
		return EVENT_BEGIN;
	case TRACK_EVENT_TYPE_SLICE_END:
		return EVENT_END;
	case TRACK_EVENT_TYPE_COUNTER:
		return EVENT_COUNTER;
	default:
		return EVENT_INSTANT;
	}
}

void add_text_argument(struct buffer *arguments, const char *name, struct span text)
{
	size_t begun = wire_begin(arguments, TRACK_EVENT_DEBUG_ANNOTATIONS);
	wire_string(arguments, DEBUG_ANNOTATION_NAME, name);
	wire_span(arguments, DEBUG_ANNOTATION_STRING_VALUE, text);
	wire_end(arguments, begun);
}

void add_named_record(struct decoder *d, struct record record, uint64_t uuid, struct span name)
{
	const struct track_start start = { uuid, (uint32_t)name.size,
					   uuid && uuid == d->sequence->default_track };
	uint8_t *out = sorter_open(d->sorter, &record, sizeof(start) + name.size + d->scratch.size);
	out = mempcpy(out, &start, sizeof(start));
	if (name.size)
		out = mempcpy(out, name.data, name.size);
	if (d->scratch.size)
		out = mempcpy(out, d->scratch.data, d->scratch.size);
	sorter_close(d->sorter, out);
}

void decode_track_event(struct decoder *d, struct span event, struct record record)
{
	uint64_t uuid = d->sequence->default_track;
	struct span name = NO_BYTES;
	uint64_t type = 0;
	d->scratch.size = 0;
	for (struct wire_field field; fast_take_field(&event, &field);) {
		if (field.number == TRACK_EVENT_TYPE)
			type = field.value;
		else if (field.number == TRACK_EVENT_TRACK_UUID)
			uuid = field.value;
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
	if (event.size)
		d->facts->unreadable++;
	record.type = kind_of(type);
	add_named_record(d, record, uuid, name);
}
