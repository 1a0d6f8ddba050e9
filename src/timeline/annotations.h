// Turns the fields of a kernel record into the typed arguments of a track event, which Perfetto
// calls debug annotations. Each field is read by the same encoders as in an ftrace event.
#pragma once

#include "ftrace/translate/field_encoders.h"
#include "ftrace/translate/plan.h"
#include "options.pb-c.h"
#include "trace_numbers.h"

#define ANNOTATION_CUT_MARK "\xe2\x80\xa6" // an ellipsis, where a text is cut

enum {
	LABEL_SLACK = 16 // put_label copies in blocks of this size
};

// How to read and write one field.
struct annotation {
	struct field_access access;
	struct number_step number; // loads a plain field
	uint32_t kind;		   // DEBUG_ANNOTATION_*_VALUE
	bool is_plain;		   // the field is an integer that needs no conversion
	bool is_integer;	   // and it is written as it is loaded
	bool is_float;		   // the integer holds the bits of a 32-bit float
	uint32_t signed_bits;	   // the width of a signed bitfield, or 0
	struct buffer label;	   // the encoded name, and the tag of the value
	// The probe's argument, if that is an enum or a text with a length; otherwise NULL.
	const Pb__Probe__Argument *argument;
	uint32_t length_offset, length_size; // of the field that has a text's length
};

// `argument` is the probe's argument that the field comes from, or NULL. The result has no label,
// and owns nothing.
struct annotation annotation_of(const struct event_format *format, const struct field_format *field,
				const struct page_layout *layout,
				const Pb__Probe__Argument *argument);

// The value of a plain field. The bits of a float become those of a double.
static inline uint64_t annotation_value(const struct annotation *annotation, const uint8_t *record)
{
	uint64_t value = number_load(&annotation->number, record, annotation->access.big_endian);
	if (UNLIKELY(annotation->signed_bits)) {
		unsigned unused = 64 - annotation->signed_bits;
		value = (uint64_t)((int64_t)(value << unused) >> unused);
	} else if (UNLIKELY(annotation->is_float)) {
		float narrow;
		memcpy(&narrow, &(uint32_t){ (uint32_t)value }, sizeof(narrow));
		memcpy(&value, &(double){ narrow }, sizeof(value));
	}
	return value;
}

// Copies a label or a name, which is short, without a call. Its buffer must have LABEL_SLACK bytes
// to spare, and so must `out`.
static ALWAYS_INLINE uint8_t *put_label(uint8_t *out, const struct buffer *label)
{
	const uint8_t *from = label->data;
	size_t size = label->size, at = 0;
	do
		memcpy(out + at, from + at, LABEL_SLACK);
	while ((at += LABEL_SLACK) < size);
	return out + size;
}

struct annotations {
	struct annotation *items;
	size_t count;
	size_t bound; // the most bytes that annotations_put can write
};

// Prepares an annotation for each field, except for those that the kernel adds to every event or
// probe, and those that the probe hides. `probe` is the event's probe, or NULL, and is borrowed.
void annotations_init(struct annotations *all, const struct event_format *format,
		      const struct page_layout *layout, const Pb__Probe *probe);
void annotations_deinit(struct annotations *all);

// The slow path of annotations_put: writes what follows the label, for any field but an integer.
// Returns its end, or NULL if it is malformed.
uint8_t *annotation_put_value(const struct annotation *annotation, uint8_t *out,
			      struct page_record record, struct field_context *context);

// Writes the annotations as fields of a TrackEvent, and returns their end. `out` must have room
// for `bound` bytes. A field that is malformed in this record is left out. Each is written like
// this:
//
//   | tag | length | label: the name's field, and the value's tag | value |
//   out            out + 2
static ALWAYS_INLINE uint8_t *annotations_put(const struct annotations *all, uint8_t *out,
					      struct page_record record,
					      struct field_context *context)
{
	const struct annotation *annotation = all->items;
	for (size_t left = all->count; left; left--, annotation++) {
		*out = WIRE_TAG(TRACK_EVENT_DEBUG_ANNOTATIONS, WIRE_DELIMITED);
		uint8_t *end = put_label(out + 2, &annotation->label);
		if (LIKELY(annotation->is_integer)) {
			end = varint_put(end, number_load(&annotation->number, record.data,
							  annotation->access.big_endian));
		} else if (!(end = annotation_put_value(annotation, end, record, context))) {
			continue;
		}
		out = varint_close(out + 2, end);
	}
	return out;
}
