// Turns the fields of a kernel record into the typed arguments of a track event, which Perfetto
// calls debug annotations. Each field is read by the same encoders as in an ftrace event.
#pragma once

#include "ftrace/translate/field_encoders.h"
#include "ftrace/translate/plan.h"
#include "options.pb-c.h"

enum {
	LABEL_SLACK = 16 // put_label copies in blocks of this size
};

// How to read and write one field.
struct annotation {
	struct field_access access;
	struct number_step number; // loads a plain field
	uint32_t kind;		   // DEBUG_ANNOTATION_*_VALUE
	bool is_plain;		   // the field is an integer that needs no conversion
	bool is_float;		   // the integer holds the bits of a 32-bit float
	uint32_t signed_bits;	   // the width of a signed bitfield, or 0
	struct buffer label;	   // the encoded name, and the tag of the value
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
// probe, and for the one named `hidden`. `probe` is the event's probe, or NULL.
void annotations_init(struct annotations *all, const struct event_format *format,
		      const struct page_layout *layout, const Pb__Probe *probe, const char *hidden);
void annotations_deinit(struct annotations *all);
// Writes the annotations as fields of a TrackEvent, and returns their end. `out` must have room
// for `bound` bytes. A field that is malformed in this record is left out.
uint8_t *annotations_put(const struct annotations *all, uint8_t *out, struct page_record record,
			 struct field_context *context);
