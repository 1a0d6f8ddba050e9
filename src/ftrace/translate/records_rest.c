#include "ftrace/translate/records_rest.h"

static uint8_t *put_value(uint8_t *out, struct field_step *step, struct page_record record,
			  struct field_context *context)
{
	uint8_t *end = encode_field(out, (struct field_input){ &step->access, record, context });
	if (!end)
		step->failures += !field_has_trait(&step->access, OPTIONAL);
	return end;
}

static uint8_t *put_field(uint8_t *out, struct field_step *step, struct page_record record,
			  struct field_context *context)
{
	bool delimited = !(step->access.target & TO_INTEGER);
	uint8_t *value = out + step->tag_size + delimited;
	store_le16(out, step->tag);
	uint8_t *end = put_value(value, step, record, context);
	if (UNLIKELY(!end))
		return out;
	return delimited ? varint_close(value, end) : end;
}

static uint8_t *put_buffer(uint8_t *out, const struct buffer *buffer)
{
	return buffer->size ? mempcpy(out, buffer->data, buffer->size) : out;
}

static uint8_t *put_generic_field(uint8_t *out, struct field_step *step, struct page_record record,
				  struct field_context *context)
{
	bool delimited = !(step->access.target & TO_INTEGER);
	*out = WIRE_TAG(GENERIC_FTRACE_EVENT_FIELD, WIRE_DELIMITED);
	uint8_t *value = put_buffer(out + 2, &step->label) + delimited;
	uint8_t *end = put_value(value, step, record, context);
	if (!end)
		return out;
	return varint_close(out + 2, delimited ? varint_close(value, end) : end);
}

static uint8_t *put_folded_fields(uint8_t *out, struct plan *plan, struct page_record record,
				  struct field_context *context)
{
	// Each label starts with a space, and the first of those becomes the length.
	store_le16(out, plan->labelled->tag);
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

static NO_INLINE uint8_t *put_extras(uint8_t *out, struct plan *plan, struct page_record record,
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
	for (; step->operation == OP_ANY; step++)
		out = put_field(out, &plan->fields[step->place], record, context);
	return step->operation == OP_EXTRAS ? put_extras(out, plan, record, context) : out;
}
