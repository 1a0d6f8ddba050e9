#include "timeline/annotations.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/probe.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	// Room for an annotation's tag and length, for a plain value, and for what put_label
	// overshoots.
	FRAMING = 32
};

static uint32_t kind_of(const struct annotation *annotation, const Pb__Probe__Argument *argument)
{
	static const uint32_t shown_as[] = {
		[PB__PROBE__ARGUMENT__SHOWN__POINTER] = DEBUG_ANNOTATION_POINTER_VALUE,
		[PB__PROBE__ARGUMENT__SHOWN__BOOL] = DEBUG_ANNOTATION_BOOL_VALUE,
		[PB__PROBE__ARGUMENT__SHOWN__FLOAT] = DEBUG_ANNOTATION_DOUBLE_VALUE,
		[PB__PROBE__ARGUMENT__SHOWN__DOUBLE] = DEBUG_ANNOTATION_DOUBLE_VALUE,
	};
	if (!(annotation->access.target & TO_INTEGER))
		return DEBUG_ANNOTATION_STRING_VALUE;
	if (argument && annotation->is_plain && argument->shown &&
	    (size_t)argument->shown < ARRAY_SIZE(shown_as))
		return shown_as[argument->shown];
	if (annotation->number.is_signed)
		return DEBUG_ANNOTATION_INT_VALUE;
	if (!argument)
		return DEBUG_ANNOTATION_UINT_VALUE;
	// The kernel prints a fetch argument in hex if its type is x8 to x64, or if it has none.
	// Perfetto's UI shows pointers in hex.
	const char *type = strrchr(argument->fetch, ':');
	return !type || type[1] == 'x' ? DEBUG_ANNOTATION_POINTER_VALUE
				       : DEBUG_ANNOTATION_UINT_VALUE;
}

static enum wire_type wire_type_of(uint32_t kind)
{
	if (kind == DEBUG_ANNOTATION_STRING_VALUE)
		return WIRE_DELIMITED;
	return kind == DEBUG_ANNOTATION_DOUBLE_VALUE ? WIRE_FIXED64 : WIRE_VARINT;
}

struct annotation annotation_of(const struct event_format *format, const struct field_format *field,
				const struct page_layout *layout,
				const Pb__Probe__Argument *argument)
{
	struct annotation annotation = { .access = field_classify(format, field, layout) };
	annotation.is_plain = field_has_trait(&annotation.access, PLAIN);
	if (annotation.is_plain)
		annotation.number = number_step_of(&annotation.access);
	// The kernel extracts a bitfield without extending its sign.
	if (annotation.is_plain && argument && argument->signed_bits) {
		annotation.signed_bits = argument->signed_bits;
		annotation.number.is_signed = true;
	}
	annotation.kind = kind_of(&annotation, argument);
	annotation.is_float = argument && argument->shown == PB__PROBE__ARGUMENT__SHOWN__FLOAT;
	return annotation;
}

static void add_annotation(struct annotations *all, struct annotation annotation, const char *name,
			   const struct page_layout *layout)
{
	wire_string(&annotation.label, DEBUG_ANNOTATION_NAME, name);
	wire_varint(&annotation.label, WIRE_TAG(annotation.kind, wire_type_of(annotation.kind)));
	buffer_reserve(&annotation.label, LABEL_SLACK);
	all->bound += annotation.label.size + FRAMING;
	if (!annotation.is_plain)
		all->bound += (size_t)field_output_bound(&annotation.access, layout);
	*APPEND(all->items, all->count) = annotation;
}

// Adds a text that explains a field, as columns.h describes it for an ftrace event.
static void add_explanation(struct annotations *all, const struct event_format *format,
			    const struct page_layout *layout, const struct field_format *field,
			    enum field_type type, const char *suffix)
{
	struct annotation annotation = { .access = field_classify(format, field, layout),
					 .kind = DEBUG_ANNOTATION_STRING_VALUE };
	annotation.access.type = (uint8_t)type;
	annotation.access.target = TO_DISPLAY;
	AUTO_FREE char *wanted = xasprintf("%s_%s", field->name, suffix);
	AUTO_FREE char *name = format_unused_name(format, wanted);
	add_annotation(all, annotation, name, layout);
}

void annotations_init(struct annotations *all, const struct event_format *format,
		      const struct page_layout *layout, const Pb__Probe *probe, const char *hidden)
{
	*all = (struct annotations){ 0 };
	FOR_EACH(field, format->fields, format->field_count) {
		if (field->is_common || text_after(field->name, "__probe_") ||
		    text_equal(field->name, hidden))
			continue;
		struct annotation annotation = annotation_of(
			format, field, layout, probe_argument_named(probe, field->name));
		add_annotation(all, annotation, field->name, layout);
		const struct field_access *access = &annotation.access;
		if (access->is_code && !(probe && probe->binary))
			add_explanation(all, format, layout, field, field_symbol_type(access),
					"symbol");
		if (access->may_be_binary)
			add_explanation(all, format, layout, field, FIELD_BINARY, "bytes");
	}
}

void annotations_deinit(struct annotations *all)
{
	FOR_EACH(annotation, all->items, all->count)
		buffer_deinit(&annotation->label);
	free(all->items);
}

// Writes the value of a field that is not plain. Returns its end, or NULL if it is malformed.
static NO_INLINE uint8_t *put_encoded(const struct annotation *annotation, uint8_t *out,
				      struct page_record record, struct field_context *context)
{
	const struct field_input input = { &annotation->access, record, context };
	if (annotation->access.type == FIELD_SYMBOL) {
		// Nothing is interned here. A pointer to a function has only its FIELD_symbol.
		const struct field_access *access = &annotation->access;
		uint64_t address =
			load_uint(record.data + access->offset, access->size, access->big_endian);
		if (pointers_name(&context->pointers, address).data)
			return NULL;
		return varint_put(out, pointers_unnamed(&context->pointers, address));
	}
	if (annotation->kind != DEBUG_ANNOTATION_STRING_VALUE)
		return encode_field(out, input);
	uint8_t *text = out + 1; // after one byte for its length
	uint8_t *end = encode_field(text, input);
	return end ? varint_close(text, end) : NULL;
}

// Each annotation is written like this, and varint_close fills in the length:
//
//   | tag | length | label: the name's field, and the value's tag | value |
//   out            out + 2
uint8_t *annotations_put(const struct annotations *all, uint8_t *out, struct page_record record,
			 struct field_context *context)
{
	FOR_EACH(annotation, all->items, all->count) {
		*out = WIRE_TAG(TRACK_EVENT_DEBUG_ANNOTATIONS, WIRE_DELIMITED);
		uint8_t *end = put_label(out + 2, &annotation->label);
		if (!annotation->is_plain) {
			end = put_encoded(annotation, end, record, context);
		} else if (annotation->kind != DEBUG_ANNOTATION_DOUBLE_VALUE) {
			end = varint_put(end, annotation_value(annotation, record.data));
		} else {
			store_le64(end, annotation_value(annotation, record.data));
			end += 8;
		}
		if (end)
			out = varint_close(out + 2, end);
	}
	return out;
}
