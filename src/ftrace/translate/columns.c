#include "ftrace/translate/columns.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "wire/writer.h"

void columns_deinit(struct columns *columns)
{
	FOR_EACH(column, columns->items, columns->count)
		free(column->name);
	free(columns->items);
}

void columns_add_own(struct columns *columns, const struct builder *b)
{
	FOR_EACH(field, b->format->fields, b->format->field_count)
		if (!field->is_common)
			*APPEND(columns->items, columns->count) =
				(struct column){ builder_access(b, field), xstrdup(field->name),
						 field, 0 };
}

void columns_add_explanation(struct columns *columns, const struct builder *b, size_t index,
			     enum field_type type, const char *suffix)
{
	struct column column = columns->items[index];
	AUTO_FREE char *wanted = xasprintf("%s_%s", column.name, suffix);
	column.name = format_unused_name(b->format, wanted);
	column.number = 0;
	column.access.type = (uint8_t)type;
	column.access.target = field_types[type].own_target;
	*APPEND(columns->items, columns->count) = column;
}

void columns_add_symbol(struct columns *columns, const struct builder *b, size_t index)
{
	const struct field_access *access = &columns->items[index].access;
	if (access->is_code)
		columns_add_explanation(columns, b, index, field_symbol_type(access), "symbol");
}

void columns_add_bytes(struct columns *columns, const struct builder *b, size_t index)
{
	if (columns->items[index].access.may_be_binary)
		columns_add_explanation(columns, b, index, FIELD_BINARY, "bytes");
}

const struct column *columns_symbol_of(const struct columns *columns, const struct column *pointer)
{
	if (pointer->access.type != FIELD_SYMBOL)
		return NULL;
	FOR_EACH(column, columns->items, columns->count)
		if (column->field == pointer->field && column->access.type == FIELD_SYMBOL_NAME)
			return column;
	return NULL;
}

// A list is written as text, such as {7,8,9}, so the descriptor says what the text holds.
static void describe_list(struct buffer *out, const struct field_access *field)
{
	if (field->type == FIELD_LOC_STRINGS || field->type == FIELD_FIXED_STRINGS ||
	    field->type == FIELD_SYMBOL_NAMES) {
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_SHAPE,
			  FIELD_DESCRIPTOR_PROTO_SHAPE_STRING_LIST);
		return;
	}
	uint32_t size = field->element_size;
	bool is_signed = field->is_signed;
	if (field->type == FIELD_CPU_MASK || field->type == FIELD_WIDE_MASK) {
		size = 4; // written as the numbers of its set bits
		is_signed = false;
	} else if (field->type == FIELD_OPAQUE || field->type == FIELD_BINARY) {
		size = 1;
		is_signed = false;
	}
	wire_uint(out, FIELD_DESCRIPTOR_PROTO_SHAPE,
		  is_signed ? FIELD_DESCRIPTOR_PROTO_SHAPE_SIGNED_LIST
			    : FIELD_DESCRIPTOR_PROTO_SHAPE_UNSIGNED_LIST);
	wire_uint(out, FIELD_DESCRIPTOR_PROTO_INTEGER_SIZE, size);
	if (field->location == LOCATION_INLINE && !field->trailing)
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_FIXED_LENGTH, field->size / size);
}

static unsigned descriptor_type(const struct field_access *access)
{
	if (!(access->target & TO_INTEGER))
		return FIELD_DESCRIPTOR_PROTO_TYPE_STRING;
	if (access->type == FIELD_ZIGZAG)
		return FIELD_DESCRIPTOR_PROTO_TYPE_SINT64;
	return access->target == TO_INT64 ? FIELD_DESCRIPTOR_PROTO_TYPE_INT64
					  : FIELD_DESCRIPTOR_PROTO_TYPE_UINT64;
}

void column_describe(const struct column *column, const struct builder *b, struct buffer *out)
{
	const struct field_access *access = &column->access;
	// Of the types whose output grows with their input, those that are not text are lists.
	if (access->target == TO_DISPLAY && field_types[access->type].growth &&
	    !field_has_trait(access, QUOTED))
		describe_list(out, access);
	if (access->type == FIELD_SYMBOL_ID)
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_SYMBOL_FIELD, column->number);
	if (access->target & TO_INTEGER && b->request->encoding == ENCODING_VERBATIM) {
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_INTEGER_SIZE, access->size);
		if (text_ends_with(column->field->type, "*"))
			wire_uint(out, FIELD_DESCRIPTOR_PROTO_SHAPE,
				  FIELD_DESCRIPTOR_PROTO_SHAPE_ADDRESS);
	}
	if (*b->format->state_letters && text_equal(column->name, "prev_state"))
		wire_string(out, FIELD_DESCRIPTOR_PROTO_STATE_LETTERS, b->format->state_letters);
	wire_string(out, FIELD_DESCRIPTOR_PROTO_NAME, column->name);
	wire_uint(out, FIELD_DESCRIPTOR_PROTO_NUMBER, column->number);
	wire_uint(out, FIELD_DESCRIPTOR_PROTO_TYPE, descriptor_type(access));
}
