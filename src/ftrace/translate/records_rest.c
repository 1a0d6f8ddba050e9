#include "ftrace/translate/records_rest.h"

// Returns NULL if the record has no usable value.
static uint8_t *put_value(uint8_t *out, struct field_step *step, struct page_record record,
			  struct field_context *context)
{
	uint8_t *end = encode_field(out, (struct field_input){ &step->access, record, context });
	// A mask that is too wide for an integer has an extra field of its own.
	bool is_narrow_mask =
		step->access.type == FIELD_CPU_MASK && step->access.target & TO_INTEGER;
	if (!end && !field_has_trait(&step->access, OPTIONAL) && !is_narrow_mask)
		step->failures++;
	return end;
}

// Writes what follows a field's tag: a varint, or a length and bytes. Fails as put_value does.
static ALWAYS_INLINE uint8_t *put_after_tag(uint8_t *out, struct field_step *step,
					    struct page_record record,
					    struct field_context *context)
{
	if (step->access.target & TO_INTEGER)
		return put_value(out, step, record, context);
	uint8_t *end = put_value(out + 1, step, record, context);
	return LIKELY(end) ? varint_close(out + 1, end) : NULL;
}

// Like the functions below, returns `out` if there is nothing to write.
uint8_t *records_put_field(uint8_t *out, struct field_step *step, struct page_record record,
			   struct field_context *context)
{
	store_le32(out, step->tag);
	uint8_t *end = put_after_tag(out + step->tag_size, step, record, context);
	return LIKELY(end) ? end : out;
}

static uint8_t *put_buffer(uint8_t *out, const struct buffer *buffer)
{
	return buffer->size ? mempcpy(out, buffer->data, buffer->size) : out;
}

// Writes a GenericFtraceEvent.Field. The label holds its name field and the tag of its value.
static uint8_t *put_generic_field(uint8_t *out, struct field_step *step, struct page_record record,
				  struct field_context *context)
{
	*out = WIRE_TAG(GENERIC_FTRACE_EVENT_FIELD, WIRE_DELIMITED);
	uint8_t *body = out + 2;
	uint8_t *end = put_after_tag(put_buffer(body, &step->label), step, record, context);
	return end ? varint_close(body, end) : out;
}

// Writes all labelled fields as one string, such as `a=1 b="x"`. The first step holds its tag.
static uint8_t *put_folded_fields(uint8_t *out, struct plan *plan, struct page_record record,
				  struct field_context *context)
{
	// Each label starts with a space. The string's length overwrites the first of those.
	store_le32(out, plan->labelled->tag);
	uint8_t *length = out + plan->labelled->tag_size, *end = length;
	FOR_EACH(step, plan->labelled, plan->labelled_count) {
		uint8_t *value = put_buffer(end, &step->label);
		uint8_t *value_end = put_value(value, step, record, context);
		if (value_end && field_has_trait(&step->access, QUOTED))
			value_end = quote_in_place(value, value_end);
		if (value_end)
			end = value_end;
	}
	return end == length ? out : varint_close(length + 1, end);
}

static NO_INLINE uint8_t *put_literal_and_labelled(uint8_t *out, struct plan *plan,
						   struct page_record record,
						   struct field_context *context)
{
	out = put_buffer(out, &plan->literal);
	if (plan->labelled_count && plan->label_style == LABELS_FOLDED)
		return put_folded_fields(out, plan, record, context);
	FOR_EACH(step, plan->labelled, plan->labelled_count)
		out = put_generic_field(out, step, record, context);
	return out;
}

uint8_t *records_put_rest(uint8_t *out, const struct step *step, struct plan *plan,
			  struct page_record record, struct field_context *context)
{
	for (; step->operation <= OP_ENCODER; step++)
		out = records_put_field(out, &plan->fields[step->field_index], record, context);
	if (step->operation == OP_LABELLED)
		return put_literal_and_labelled(out, plan, record, context);
	return out;
}
