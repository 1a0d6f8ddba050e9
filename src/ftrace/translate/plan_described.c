#include "ftrace/translate/plan_described.h"

#include "base/alloc.h"
#include "base/text.h"
#include "wire/varint.h"
#include "wire/writer.h"

enum {
	// Adding the kernel's event id gives a number that is the same in every instance and after
	// a restart, which matters because Perfetto keeps the first descriptor that it sees.
	FIRST_SELF_DESCRIBED_NUMBER = 65536,
	// Perfetto drops events that have a higher field number.
	LAST_FIELD_NUMBER = 31,
};

#define FOLDED_FIELD_NAME "more_fields"

// A field of a self-described event.
struct column {
	struct field_access access;
	char *name;
};

static bool is_call_site(const struct builder *b, const struct column *column)
{
	return b->request->names_call_sites && field_has_trait(&column->access, PLAIN) &&
	       column->access.size == b->layout->long_size &&
	       !format_is(b->format, "ftrace", "print") &&
	       (text_equal(column->name, "ip") || text_equal(column->name, "parent_ip") ||
		text_equal(column->name, "call_site"));
}

// Lists the event's fields, and then a FIELD_symbol column for each that may point at a function.
// The name has to be text, because Perfetto shows interned names only in a few of its own messages.
static size_t list_columns(struct builder *b, struct column **out)
{
	struct column *columns = NULL;
	size_t count = 0;
	FOR_EACH(field, b->format->fields, b->format->field_count)
		if (!field_is_common(field))
			*APPEND(columns, count) =
				(struct column){ builder_access(b, field), xstrdup(field->name) };
	for (size_t i = 0, own_count = count; i < own_count && count < LAST_FIELD_NUMBER; i++) {
		if (!field_has_trait(&columns[i].access, CODE) && !is_call_site(b, &columns[i]))
			continue;
		struct column symbol = { columns[i].access,
					 xasprintf("%s_symbol", columns[i].name) };
		symbol.access.type = FIELD_SYMBOL_NAME;
		symbol.access.target = TO_DISPLAY;
		*APPEND(columns, count) = symbol;
	}
	*out = columns;
	return count;
}

// Without symbols, a FIELD_symbol column is never filled. The dense form still describes it, so
// that an event's descriptor does not depend on whether a session has symbols.
static bool is_wanted(const struct builder *b, const struct column *column)
{
	return column->access.type != FIELD_SYMBOL_NAME || b->request->has_symbols;
}

// Returns the new field's label, for the caller to fill.
static struct buffer *add_labelled(struct builder *b, const struct column *column)
{
	struct field_step step = builder_make_step(b, &column->access, column->name);
	*APPEND(b->plan->labelled, b->plan->labelled_count) = step;
	return &b->plan->labelled[b->plan->labelled_count - 1].label;
}

static uint32_t plan_old_generic(struct builder *b, const struct column *columns, size_t count)
{
	b->plan->label_style = LABELS_GENERIC;
	wire_string(&b->plan->literal, GENERIC_FTRACE_EVENT_EVENT_NAME, b->format->name);
	FOR_EACH(column, columns, count) {
		if (!is_wanted(b, column))
			continue;
		struct buffer *label = add_labelled(b, column);
		wire_string(label, GENERIC_FTRACE_EVENT_FIELD_NAME, column->name);
		if (column->access.target == TO_DISPLAY)
			wire_varint(label,
				    WIRE_TAG(GENERIC_FTRACE_EVENT_FIELD_STR_VALUE, WIRE_DELIMITED));
		else if (column->access.target == TO_INT64)
			wire_varint(label,
				    WIRE_TAG(GENERIC_FTRACE_EVENT_FIELD_INT_VALUE, WIRE_VARINT));
		else
			wire_varint(label,
				    WIRE_TAG(GENERIC_FTRACE_EVENT_FIELD_UINT_VALUE, WIRE_VARINT));
	}
	return FTRACE_EVENT_GENERIC;
}

// A list is written as text, such as {7,8,9}, so the descriptor says what the text holds.
static void describe_list(struct buffer *out, const struct field_access *field)
{
	if (field->type == FIELD_LOC_STRINGS || field->type == FIELD_FIXED_STRINGS) {
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_SHAPE,
			  FIELD_DESCRIPTOR_PROTO_SHAPE_STRING_LIST);
		return;
	}
	uint32_t size = field->element_size;
	bool is_signed = field->is_signed;
	if (field->type == FIELD_CPU_MASK) { // written as the numbers of its set bits
		size = 4;
		is_signed = false;
	} else if (field->type == FIELD_OPAQUE) { // written as its bytes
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

static unsigned descriptor_type(unsigned target)
{
	if (target == TO_DISPLAY)
		return FIELD_DESCRIPTOR_PROTO_TYPE_STRING;
	if (target == TO_INT64)
		return FIELD_DESCRIPTOR_PROTO_TYPE_INT64;
	return FIELD_DESCRIPTOR_PROTO_TYPE_UINT64;
}

// Adds a FieldDescriptorProto to the plan's descriptor. `access` is NULL for plain text.
static void describe_field(struct builder *b, const char *name, uint32_t number,
			   const struct field_access *access)
{
	struct buffer *out = &b->plan->descriptor;
	unsigned target = access ? access->target : TO_DISPLAY;
	size_t field = wire_begin(out, DESCRIPTOR_PROTO_FIELD);
	// Of the types whose output grows with their input, those that are not text are lists.
	if (access && field_types[access->type].growth && !field_has_trait(access, QUOTED))
		describe_list(out, access);
	if (target != TO_DISPLAY && b->request->encoding == ENCODING_VERBATIM) {
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_INTEGER_SIZE, access->size);
		if (text_ends_with(format_field(b->format, name)->type, "*"))
			wire_uint(out, FIELD_DESCRIPTOR_PROTO_SHAPE,
				  FIELD_DESCRIPTOR_PROTO_SHAPE_ADDRESS);
	}
	wire_string(out, FIELD_DESCRIPTOR_PROTO_NAME, name);
	wire_uint(out, FIELD_DESCRIPTOR_PROTO_NUMBER, number);
	wire_uint(out, FIELD_DESCRIPTOR_PROTO_TYPE, descriptor_type(target));
	wire_end(out, field);
}

// Puts the columns for which no field number is left into one last text field.
static void plan_folded(struct builder *b, struct column *columns, size_t count)
{
	b->plan->label_style = LABELS_FOLDED;
	FOR_EACH(column, columns, count) {
		column->access.target = TO_DISPLAY;
		buffer_printf(add_labelled(b, column), " %s=", column->name);
	}
	describe_field(b, FOLDED_FIELD_NAME, LAST_FIELD_NUMBER, NULL);
	b->plan->labelled->tag =
		(uint16_t)builder_tag(LAST_FIELD_NUMBER, false, &b->plan->labelled->tag_size);
}

static uint32_t plan_dense(struct builder *b, struct column *columns, size_t count)
{
	uint32_t number = FIRST_SELF_DESCRIBED_NUMBER + b->format->id;
	struct buffer *out = &b->plan->descriptor;
	size_t entry = wire_begin(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTORS);
	wire_uint(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_FIELD_ID, number);
	wire_string(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_GROUP_NAME, b->format->group);
	size_t message =
		wire_begin(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_EVENT_DESCRIPTOR);
	wire_string(out, DESCRIPTOR_PROTO_NAME, b->format->name);

	bool is_verbatim = b->request->encoding == ENCODING_VERBATIM;
	size_t direct = count; // the columns that get a field of their own
	if (count > LAST_FIELD_NUMBER && !is_verbatim)
		direct = LAST_FIELD_NUMBER - 1;
	for (uint32_t i = 0; i < direct; i++) {
		struct field_access *access = &columns[i].access;
		if (is_verbatim && field_has_trait(access, CODE | DEVICE))
			access->type = access->size == 4 ? FIELD_U32 : FIELD_U64;
		describe_field(b, columns[i].name, i + 1, access);
		if (is_wanted(b, &columns[i]))
			builder_add_field(b, columns[i].access, columns[i].name, i + 1);
	}
	if (direct < count)
		plan_folded(b, columns + direct, count - direct);
	wire_end(out, message);
	wire_end(out, entry);
	return number;
}

uint32_t plan_self_described(struct builder *b)
{
	struct column *columns;
	size_t count = list_columns(b, &columns);
	uint32_t number = b->request->old_generic ? plan_old_generic(b, columns, count)
						  : plan_dense(b, columns, count);
	FOR_EACH(column, columns, count)
		free(column->name);
	free(columns);
	return number;
}
