#include "ftrace/translate/plan_builder.h"

#include "base/alloc.h"
#include "wire/varint.h"

struct field_access builder_access(const struct builder *b, const struct field_format *field)
{
	return b->accesses[field - b->format->fields];
}

uint32_t builder_tag(uint32_t number, bool is_varint, uint8_t *size)
{
	uint8_t bytes[VARINT_MAX_SIZE];
	uint32_t tag = WIRE_TAG(number, is_varint ? WIRE_VARINT : WIRE_DELIMITED);
	*size = (uint8_t)(varint_put(bytes, tag) - bytes);
	return load_u32(bytes, false);
}

static void require_bytes(struct plan *plan, const struct field_access *field)
{
	uint32_t end = field->trailing ? field->offset : field->offset + field->size;
	plan->min_size = MAX(plan->min_size, end);
}

bool builder_find_number(struct builder *b, const char *name, struct field_access *out)
{
	const struct field_format *field = format_field(b->format, name);
	if (!field)
		return false;
	*out = builder_access(b, field);
	if (!field_has_trait(out, PLAIN))
		return false;
	require_bytes(b->plan, out);
	return true;
}

bool builder_find_offset(struct builder *b, const char *name, uint32_t size, uint32_t *offset)
{
	struct field_access access;
	if (!builder_find_number(b, name, &access) || access.size != size)
		return false;
	*offset = access.offset;
	return true;
}

struct field_step builder_make_step(struct builder *b, const struct field_access *access,
				    const char *name)
{
	require_bytes(b->plan, access);
	b->plan->needs_strings |= field_has_trait(access, POINTED);
	// Quoting can double a value.
	b->plan->output_bound +=
		2 * field_output_bound(access, b->layout) + strlen(name) + FRAMING_BOUND;
	return (struct field_step){ .access = *access, .name = xstrdup(name) };
}

static enum operation operation_of(const struct builder *b, const struct field_access *access)
{
	if (!(access->target & TO_INTEGER)) {
		bool is_comm = access->type == FIELD_FIXED_STRING && access->size == COMM_SIZE;
		return is_comm ? OP_COMM : OP_ENCODER;
	}
	if (access->type == FIELD_DEVICE32)
		return OP_DEVICE32;
	if (access->type == FIELD_SYMBOL && access->size == 8 && !b->request->has_symbols)
		return OP_POINTER64;
	if (!field_has_trait(access, PLAIN) || (access->is_signed && access->size < 4))
		return OP_ENCODER;
	if (access->size == 8)
		return OP_INT64;
	if (access->is_signed)
		return OP_INT32;
	if (access->size == 4)
		return OP_UINT32;
	return access->size == 2 ? OP_UINT16 : OP_UINT8;
}

// For a field that operation_of has no operation for, or whose tag is too long for that.
static enum operation field_operation_of(const struct field_access *access)
{
	if (access->target & TO_INTEGER) {
		if (field_has_trait(access, PLAIN))
			return OP_NUMBER;
		if (access->type == FIELD_ZIGZAG)
			return OP_ZIGZAG;
		if (access->type == FIELD_SYMBOL_ID && !access->is_from_text_start)
			return OP_SYMBOL_ID;
		return access->type == FIELD_SYMBOL ? OP_POINTER : OP_ENCODER;
	}
	if (access->type == FIELD_DATA_LOC && access->location == LOCATION_DATA_LOC &&
	    access->size == 4 && access->target != TO_BYTES)
		return OP_DATA_LOC;
	return access->type == FIELD_STRING_POINTER ? OP_STRING_POINTER : OP_ENCODER;
}

void builder_add_step(struct plan *plan, struct step step)
{
	struct step *place = APPEND(plan->steps, plan->step_count);
	for (; place > plan->steps && place[-1].operation > step.operation; place--)
		*place = place[-1];
	*place = step;
}

void builder_add_field(struct builder *b, struct field_access access, const char *name,
		       uint32_t number)
{
	struct plan *plan = b->plan;
	uint8_t tag_size;
	uint32_t tag = builder_tag(number, access.target & TO_INTEGER, &tag_size);
	enum operation operation = tag_size == 1 ? operation_of(b, &access) : OP_ENCODER;
	if (operation != OP_ENCODER) {
		builder_add_step(plan, (struct step){ .offset = access.offset,
						      .operation = (uint8_t)operation,
						      .tag = (uint8_t)tag });
		require_bytes(plan, &access);
		plan->output_bound += FRAMING_BOUND;
		return;
	}
	struct field_step step = builder_make_step(b, &access, name);
	step.tag = tag;
	step.tag_size = tag_size;
	operation = field_operation_of(&access);
	if (operation != OP_ENCODER)
		step.number = number_step_of(&access);
	builder_add_step(plan, (struct step){ .field_index = (uint32_t)plan->field_count,
					      .operation = (uint8_t)operation });
	*APPEND(plan->fields, plan->field_count) = step;
}
