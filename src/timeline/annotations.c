#include "timeline/annotations.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/probe.h"
#include "wire/writer.h"

enum {
	// Room for an annotation's tag and length, for a plain value, and for what put_label
	// overshoots.
	FRAMING = 32,
	MAX_ENUMERATOR_NAME = 256,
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
	annotation.is_integer = annotation.is_plain && !annotation.signed_bits &&
				annotation.kind != DEBUG_ANNOTATION_DOUBLE_VALUE &&
				!annotation.argument;
	if (annotation.argument)
		all->bound += annotation.access.size + MAX_ENUMERATOR_NAME;
	else if (!annotation.is_plain)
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
		      const struct page_layout *layout, const Pb__Probe *probe)
{
	*all = (struct annotations){ 0 };
	FOR_EACH(field, format->fields, format->field_count) {
		const Pb__Probe__Argument *argument = probe_argument_named(probe, field->name);
		if (field->is_common || text_after(field->name, "__probe_") ||
		    (argument && argument->shown == SHOWN(HIDDEN)))
			continue;
		struct annotation annotation = annotation_of(format, field, layout, argument);
		bool is_text = argument && (argument->shown == SHOWN(TEXT) ||
					    argument->shown == SHOWN(LIBCXX_STRING));
		if (is_text && field + 1 < format->fields + format->field_count) {
			annotation.argument = argument;
			annotation.length_offset = field[1].offset;
			annotation.length_size = field[1].size;
		} else if (argument && argument->n_enumerator && annotation.is_plain) {
			annotation.argument = argument;
		}
		add_annotation(all, annotation, field->name, layout);
		if (annotation.argument)
			continue;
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
static uint8_t *put_encoded(const struct annotation *annotation, uint8_t *out,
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

// Writes a string's value. The label ends with the tag of another type, which is replaced.
static uint8_t *put_as_string(uint8_t *out, struct span text, const char *suffix)
{
	out[-1] = WIRE_TAG(DEBUG_ANNOTATION_STRING_VALUE, WIRE_DELIMITED);
	out = varint_put(out, text.size + strlen(suffix));
	return mempcpy(mempcpy(out, text.data, text.size), suffix, strlen(suffix));
}

// A value that has no name stays a number.
static uint8_t *put_enum(const struct annotation *annotation, uint8_t *out, uint64_t value)
{
	// The debug information may give a negative value with or without its upper bits.
	uint64_t mask = UINT64_MAX >> (64 - 8 * MIN(annotation->access.size, 8)) % 64;
	FOR_EACH(entry, annotation->argument->enumerator, annotation->argument->n_enumerator) {
		const char *name = or_empty((*entry)->name);
		if (!(((*entry)->value ^ value) & mask))
			return put_as_string(
				out, (struct span){ name, strnlen(name, MAX_ENUMERATOR_NAME) }, "");
	}
	return varint_put(out, value);
}

// A string of libc++ is three words. If the first byte is even, it is twice the length, and the
// text follows it. Otherwise the second word is the length.
static uint8_t *put_text(const struct annotation *annotation, uint8_t *out, const uint8_t *record)
{
	const uint8_t *text = record + annotation->access.offset;
	const uint8_t *length_at = record + annotation->length_offset;
	size_t size = annotation->access.size, word = annotation->length_size;
	if (annotation->argument->shown == SHOWN(LIBCXX_STRING) && word >= 12) {
		if (*length_at % 2 == 0)
			return put_as_string(
				out, (struct span){ length_at + 1, MIN(*length_at / 2U, word - 1) },
				"");
		word /= 3;
		length_at += word;
	}
	if (word != 4 && word != 8)
		return NULL;
	uint64_t length = load_uint(length_at, word, annotation->access.big_endian);
	if (length <= size)
		return put_as_string(out, (struct span){ text, (size_t)length }, "");
	// The last UTF-8 character may not be whole, so the text is cut before it.
	while (size && text[--size] >> 6 == 2)
		continue;
	return put_as_string(out, (struct span){ text, size }, ANNOTATION_CUT_MARK);
}

uint8_t *annotation_put_value(const struct annotation *annotation, uint8_t *out,
			      struct page_record record, struct field_context *context)
{
	if (annotation->length_size)
		return put_text(annotation, out, record.data);
	if (!annotation->is_plain)
		return put_encoded(annotation, out, record, context);
	uint64_t value = annotation_value(annotation, record.data);
	if (annotation->argument)
		return put_enum(annotation, out, value);
	if (annotation->kind != DEBUG_ANNOTATION_DOUBLE_VALUE)
		return varint_put(out, value);
	store_le64(out, value);
	return out + 8;
}
