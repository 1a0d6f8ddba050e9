// Turns the fields of a kernel record into the typed arguments of a track event, by the strategy
// table.
#pragma once

#include "ftrace/translate/field_encoders.h"
#include "ftrace/translate/plan.h"
#include "options.pb-c.h"

enum {
	LABEL_SLACK = 16
};

struct annotation {
	struct field_access access;
	struct number_step number; // if it is a plain integer
	uint32_t kind;		   // DEBUG_ANNOTATION_*_VALUE
	bool is_plain, is_float;
	uint32_t signed_bits;
	struct buffer label; // all that comes before its value
};

// `argument` is how a probe resolved the field, or NULL.
struct annotation annotation_of(const struct event_format *format, const struct field_format *field,
				const struct page_layout *layout,
				const Pb__Probe__Argument *argument);
// For a plain one. The bits of a float become those of a double.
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
	size_t count, bound; // the most that they write
};

// Of all fields but the kernel's own and `hidden`. `probe` may be NULL.
void annotations_init(struct annotations *all, const struct event_format *format,
		      const struct page_layout *layout, const Pb__Probe *probe, const char *hidden);
void annotations_deinit(struct annotations *all);
// Writes fields of a TrackEvent, and returns their end.
uint8_t *annotations_put(const struct annotations *all, uint8_t *out, struct page_record record,
			 struct field_context *context);
