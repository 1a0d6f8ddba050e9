#include "ftrace/translate/plan_described.h"

#include "base/cleanup.h"
#include "ftrace/translate/columns.h"
#include "ftrace/translate/known_events.h"
#include "wire/varint.h"
#include "wire/writer.h"

enum {
	// Adding the kernel's event id gives a number that is the same in every instance and after
	// a restart, which matters because Perfetto keeps the first descriptor that it sees.
	FIRST_SELF_DESCRIBED_NUMBER = 65536,
	// Perfetto drops events that have a higher field number.
	LAST_FIELD_NUMBER = 31,
};

// Without symbols, a FIELD_symbol column is never filled. The dense form still describes it, so
// that an event's descriptor does not depend on whether a session has symbols.
static bool is_wanted(const struct builder *b, const struct column *column)
{
	return b->request->has_symbols || (column->access.type != FIELD_SYMBOL_NAME &&
					   column->access.type != FIELD_SYMBOL_NAMES);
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

// Puts the columns for which no field number is left into one last text field.
static void plan_folded(struct builder *b, struct column *columns, size_t count)
{
	struct plan *plan = b->plan;
	plan->label_style = LABELS_FOLDED;
	FOR_EACH(column, columns, count) {
		column->access.target = TO_DISPLAY;
		buffer_printf(add_labelled(b, column), " %s=", column->name);
	}
	plan->labelled->tag = builder_tag(LAST_FIELD_NUMBER, false, &plan->labelled->tag_size);

	AUTO_FREE char *name = format_unused_name(b->format, "more_fields");
	size_t field = wire_begin(&plan->descriptor, DESCRIPTOR_PROTO_FIELD);
	wire_string(&plan->descriptor, FIELD_DESCRIPTOR_PROTO_NAME, name);
	wire_uint(&plan->descriptor, FIELD_DESCRIPTOR_PROTO_NUMBER, LAST_FIELD_NUMBER);
	wire_uint(&plan->descriptor, FIELD_DESCRIPTOR_PROTO_TYPE,
		  FIELD_DESCRIPTOR_PROTO_TYPE_STRING);
	wire_end(&plan->descriptor, field);
}

static void plan_column(struct builder *b, const struct columns *columns, struct column *column)
{
	struct field_access *access = &column->access;
	if (b->request->encoding == ENCODING_VERBATIM && field_has_trait(access, POINTER | DEVICE))
		access->type = access->size == 4 ? FIELD_U32 : FIELD_U64;
	struct buffer *out = &b->plan->descriptor;
	size_t field = wire_begin(out, DESCRIPTOR_PROTO_FIELD);
	column_describe(column, b, out);
	const struct column *symbol = columns_symbol_of(columns, column);
	if (symbol && symbol->number)
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_SYMBOL_FIELD, symbol->number);
	wire_end(out, field);
	if (is_wanted(b, column))
		builder_add_field(b, *access, column->name, column->number);
}

static uint32_t plan_dense(struct builder *b, struct columns *columns)
{
	uint32_t number = FIRST_SELF_DESCRIBED_NUMBER + b->format->id;
	struct buffer *out = &b->plan->descriptor;
	size_t entry = wire_begin(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTORS);
	wire_uint(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_FIELD_ID, number);
	wire_string(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_GROUP_NAME, b->format->group);
	size_t message =
		wire_begin(out, FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_EVENT_DESCRIPTOR);
	wire_string(out, DESCRIPTOR_PROTO_NAME, b->format->name);
	wire_uint(out, DESCRIPTOR_PROTO_VERSION, DESCRIPTOR_VERSION);

	size_t direct = columns->count; // the columns that get a field of their own
	if (direct > LAST_FIELD_NUMBER && b->request->encoding != ENCODING_VERBATIM)
		direct = LAST_FIELD_NUMBER - 1;
	for (uint32_t i = 0; i < direct; i++)
		columns->items[i].number = i + 1;
	FOR_EACH(column, columns->items, direct)
		plan_column(b, columns, column);
	if (direct < columns->count)
		plan_folded(b, columns->items + direct, columns->count - direct);
	wire_end(out, message);
	wire_end(out, entry);
	return number;
}

// A function's name has to be text here, because Perfetto shows interned names only in a few of its
// own messages.
uint32_t plan_self_described(struct builder *b)
{
	AUTO(columns_deinit) struct columns columns = { 0 };
	columns_add_own(&columns, b);
	for (size_t i = 0, own_count = columns.count; i < own_count; i++) {
		columns_add_symbol(&columns, b, i);
		columns_add_bytes(&columns, b, i);
	}
	return b->request->old_generic ? plan_old_generic(b, columns.items, columns.count)
				       : plan_dense(b, &columns);
}
