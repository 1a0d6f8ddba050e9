#include "ftrace/translate/plan_message.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/translate/columns.h"
#include "wire/writer.h"

enum {
	MAX_REPEATS = 64 // elements of an array that fills a repeated field; each becomes a step
};

static void add_repeated(struct builder *b, const struct field_access *array, const char *name,
			 uint32_t number)
{
	struct field_access element = field_element_of(array);
	for (; element.offset < array->offset + array->size; element.offset += element.size)
		builder_add_field(b, element, name, number);
}

// Returns true, and the offset of the comm, if the fields are laid out as compact_layout needs.
static bool find_task(struct builder *b, const char *comm_name, const char *pid_name,
		      const char *prio_name, uint32_t *offset)
{
	const struct field_format *comm = format_field(b->format, comm_name);
	uint32_t pid, prio;
	if (!comm || comm->size != COMM_SIZE ||
	    builder_access(b, comm).type != FIELD_FIXED_STRING ||
	    !builder_find_offset(b, pid_name, 4, &pid) ||
	    !builder_find_offset(b, prio_name, 4, &prio))
		return false;
	*offset = comm->offset;
	return pid == comm->offset + comm->size && prio == pid + 4;
}

static bool has_extra_fields(const struct columns *columns)
{
	FOR_EACH(column, columns->items, columns->count)
		if (column->number >= FIRST_EXTRA_FIELD)
			return true;
	return false;
}

// A compact row has no room for an extra field, and leaves out the running task's pid.
static void plan_compact(struct builder *b, const struct columns *columns)
{
	struct compact_layout *compact = &b->plan->compact;
	bool fits = !has_extra_fields(columns) && b->plan->pid_mask;
	struct field_access state, cpu;
	if (format_is(b->format, "sched", "sched_switch")) {
		if (fits && find_task(b, "next_comm", "next_pid", "next_prio", &compact->comm) &&
		    find_task(b, "prev_comm", "prev_pid", "prev_prio", &compact->prev_comm) &&
		    builder_find_number(b, "prev_state", &state)) {
			compact->kind = COMPACT_SWITCH;
			compact->state_or_cpu = number_step_of(&state);
		} else {
			b->plan->cannot_be_compact = true;
		}
	} else if (fits && format_is(b->format, "sched", "sched_waking") &&
		   find_task(b, "comm", "pid", "prio", &compact->comm) &&
		   builder_find_number(b, "target_cpu", &cpu) && cpu.size == 4 &&
		   builder_find_offset(b, "common_flags", 1, &compact->flags)) {
		compact->kind = COMPACT_WAKING;
		compact->state_or_cpu = number_step_of(&cpu);
	}
}

static bool can_fill(const struct field_access *access, const struct known_field *place)
{
	if (place->target == TO_REPEATED && access->size > MAX_REPEATS * access->element_size)
		return false;
	return place->target & field_types[access->type].targets;
}

static void fill_place(struct builder *b, struct columns *columns, size_t index,
		       const struct known_field *place)
{
	struct column *column = &columns->items[index];
	struct field_access access = column->access;
	column->number = place->number;
	if (place->target == TO_REPEATED) {
		add_repeated(b, &access, column->name, place->number);
		return;
	}
	access.target = place->target;
	builder_add_field(b, access, column->name, place->number);

	// The place may hold only a part of the value.
	bool is_bytes = access.type == FIELD_FIXED_BYTES || access.type == FIELD_WORD_OF_BYTES ||
			access.type == FIELD_DYNAMIC_BYTES;
	if (is_bytes && place->target == TO_STRING)
		column->access.may_be_binary = true;
	if (access.type == FIELD_SYMBOL && !(place->target & TO_INTEGER))
		column->access.is_code = false; // the text is the function's name
	if (access.type == FIELD_CPU_MASK && place->target & TO_INTEGER)
		columns_add_explanation(columns, b, index, FIELD_WIDE_MASK, "bits");
}

// An extra field must not show addresses where Perfetto's message shows none.
static void choose_extra_type(struct column *column)
{
	struct field_access *access = &column->access;
	if (!field_has_trait(access, PLAIN))
		return;
	if (text_ends_with(column->field->type, "*") ||
	    (access->is_code && !access->is_from_text_start)) {
		access->type = FIELD_SYMBOL;
		access->target = TO_UINT64;
		access->is_code = true;
	} else if (access->is_signed) {
		access->type = FIELD_ZIGZAG;
	}
}

// A pointer's value is already the id of its function, so its FIELD_symbol is only described.
static void add_symbol(struct builder *b, struct columns *columns, size_t index)
{
	const struct field_access *access = &columns->items[index].access;
	if (!b->request->has_symbols)
		return;
	if (access->is_code && access->type != FIELD_SYMBOL &&
	    field_symbol_type(access) == FIELD_SYMBOL_NAME)
		columns_add_explanation(columns, b, index, FIELD_SYMBOL_ID, "symbol");
	else
		columns_add_symbol(columns, b, index);
}

// True if the message's own declaration of the field would mislead a reader.
static bool needs_description(const struct builder *b, const struct column *column,
			      const struct known_field *place)
{
	const struct field_access *access = &column->access;
	if (!(place->target & TO_INTEGER))
		return false;
	if (access->type == FIELD_SYMBOL)
		return b->request->has_symbols;
	if (!field_has_trait(access, PLAIN))
		return false;
	// The one field that a compact waking leaves out and a reader cannot infer. It is always 1.
	if (format_is(b->format, "sched", "sched_waking") && text_equal(column->name, "success"))
		return true;
	// This has the states' letters, and tells a reader that the compact rows were checked.
	if (format_is(b->format, "sched", "sched_switch") && text_equal(column->name, "prev_state"))
		return true;
	bool place_is_signed = place->target & (TO_INT32 | TO_INT64);
	return access->is_signed ? !place_is_signed : place_is_signed && access->size == 8;
}

// The number of the message's own field that follows an extra one in the kernel's order, or 0.
static uint32_t next_place(const struct columns *columns, const struct column *extra)
{
	FOR_EACH(column, columns->items, columns->count)
		if (column->field > extra->field && column->number < FIRST_EXTRA_FIELD)
			return column->number;
	return 0;
}

static void describe(struct builder *b, const struct known_event *known,
		     const struct columns *columns)
{
	AUTO(buffer_deinit) struct buffer fields = { 0 };
	FOR_EACH(column, columns->items, columns->count) {
		bool is_extra = column->number >= FIRST_EXTRA_FIELD;
		if (!is_extra &&
		    !needs_description(b, column, known_field_find(known, column->name)))
			continue;
		size_t field = wire_begin(&fields, DESCRIPTOR_PROTO_FIELD);
		column_describe(column, b, &fields);
		const struct column *symbol = columns_symbol_of(columns, column);
		if (symbol)
			wire_uint(&fields, FIELD_DESCRIPTOR_PROTO_SYMBOL_FIELD, symbol->number);
		if (is_extra && next_place(columns, column))
			wire_uint(&fields, FIELD_DESCRIPTOR_PROTO_BEFORE,
				  next_place(columns, column));
		wire_end(&fields, field);
	}
	if (fields.size)
		known_event_describe_extras(known, span_of(&fields), &b->plan->descriptor);
}

uint32_t plan_message(struct builder *b, const struct known_event *known)
{
	AUTO(columns_deinit) struct columns columns = { 0 };
	columns_add_own(&columns, b);
	for (size_t i = 0, own_count = columns.count; i < own_count; i++) {
		const struct known_field *place = known_field_find(known, columns.items[i].name);
		if (place && can_fill(&columns.items[i].access, place))
			fill_place(b, &columns, i, place);
		else
			choose_extra_type(&columns.items[i]);
		add_symbol(b, &columns, i);
		columns_add_bytes(&columns, b, i);
	}
	uint32_t number = FIRST_EXTRA_FIELD;
	FOR_EACH(column, columns.items, columns.count) {
		if (column->number)
			continue;
		column->number = number++;
		if (column->access.type != FIELD_SYMBOL_NAME)
			builder_add_field(b, column->access, column->name, column->number);
	}
	// Some kernels give task_rename no pid field, and Perfetto would then rename thread 0.
	struct field_access pid;
	if (format_is(b->format, "task", "task_rename") && !format_field(b->format, "pid") &&
	    builder_find_number(b, "common_pid", &pid))
		builder_add_field(b, pid, "pid", known_field_find(known, "pid")->number);
	describe(b, known, &columns);
	plan_compact(b, &columns);
	return known->number;
}
