#include "convert/ctf/mapper_message.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "convert/ctf/field_text.h"
#include "convert/ctf/lttng.h"
#include "ftrace/translate/field_types.h"
#include "reader/task_states.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum field_conversion {
	CONVERT_INTEGER,
	CONVERT_PRIORITY,
	CONVERT_STATE,
	CONVERT_TEXT,
	CONVERT_SYMBOL, // a function's name becomes its interned id
	CONVERT_BYTES,	// an array of integers becomes a bytes field
	CONVERT_NESTED, // anything else becomes a text such as {1,2} or {a=1,b="x"}
};

// How one member of a CTF event fills one field of an ftrace message.
struct message_field {
	uint64_t member; // its index in the payload, or in the context
	uint32_t number; // the protobuf field's
	enum field_conversion conversion;
	bool is_of_context;
	bool is_of_previous_task; // of a switch, which may not know that task
};

struct planner {
	const struct ctf_event *event;
	struct event_plan *plan;
	uint32_t next_extra;
	struct buffer described; // the fields of a DescriptorProto
};

static const bt_field_class *class_at(const bt_field *structure, uint64_t index)
{
	return bt.field_borrow_class_const(ctf_member_at(structure, index));
}

static bool is_a(const bt_field_class *class, bt_field_class_type type)
{
	return class && bt_field_class_type_is(bt.field_class_get_type(class), type);
}

// The class of the elements if the class is an array of integers, and else NULL.
static const bt_field_class *integers_in(const bt_field_class *class)
{
	if (!is_a(class, BT_FIELD_CLASS_TYPE_ARRAY))
		return NULL;
	class = bt.field_class_array_borrow_element_field_class_const(class);
	return is_a(class, BT_FIELD_CLASS_TYPE_INTEGER) ? class : NULL;
}

// Adds a field to the message's descriptor. For a symbol's id, `class` is NULL and `symbol_field`
// is the number of the field with the symbol's name. For any other field, `symbol_field` is 0.
static void describe(struct planner *p, const char *name, uint32_t number,
		     const bt_field_class *class, uint32_t symbol_field)
{
	const bt_field_class *element = integers_in(class);
	bool is_signed = is_a(element ? element : class, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER);
	int type =
		is_signed ? FIELD_DESCRIPTOR_PROTO_TYPE_INT64 : FIELD_DESCRIPTOR_PROTO_TYPE_UINT64;
	if (class && !is_a(class, BT_FIELD_CLASS_TYPE_INTEGER))
		type = FIELD_DESCRIPTOR_PROTO_TYPE_STRING;
	struct buffer *out = &p->described;
	size_t field = wire_begin(out, DESCRIPTOR_PROTO_FIELD);
	wire_string(out, FIELD_DESCRIPTOR_PROTO_NAME, name);
	wire_uint(out, FIELD_DESCRIPTOR_PROTO_NUMBER, number);
	wire_int(out, FIELD_DESCRIPTOR_PROTO_TYPE, type);
	if (element)
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_SHAPE,
			  is_signed ? FIELD_DESCRIPTOR_PROTO_SHAPE_SIGNED_LIST
				    : FIELD_DESCRIPTOR_PROTO_SHAPE_UNSIGNED_LIST);
	if (symbol_field)
		wire_uint(out, FIELD_DESCRIPTOR_PROTO_SYMBOL_FIELD, symbol_field);
	wire_end(out, field);
}

static void add_field(struct planner *p, struct message_field field)
{
	*APPEND(p->plan->fields, p->plan->field_count) = field;
}

static void add_extra(struct planner *p, bool is_of_context, uint64_t index)
{
	const bt_field *structure = is_of_context ? p->event->context : p->event->payload;
	const bt_field_class *class = class_at(structure, index);
	const char *name = ctf_member_name(structure, index);
	struct message_field field = { index, p->next_extra, CONVERT_INTEGER, is_of_context,
				       false };
	if (*name == '_' && text_ends_with(name, "_length")) // LTTng's length of a sequence
		return;
	if (is_a(class, BT_FIELD_CLASS_TYPE_STRING))
		field.conversion = CONVERT_TEXT;
	else if (!is_a(class, BT_FIELD_CLASS_TYPE_INTEGER))
		field.conversion = CONVERT_NESTED;
	describe(p, name, p->next_extra++, class, 0);
	add_field(p, field);
}

// Our export has NAME_symbol beside a function's address. Perfetto wants the id of that name in the
// address's place.
static bool plan_symbol(struct planner *p, const struct known_field *known)
{
	const bt_field *payload = p->event->payload;
	if (!(known->target & TO_INTEGER) || !known_field_is_symbol(known))
		return false;
	AUTO_FREE char *name = xasprintf("%s_symbol", known->name);
	int symbol = ctf_member_index(payload, name);
	if (symbol < 0 || !is_a(class_at(payload, (uint64_t)symbol), BT_FIELD_CLASS_TYPE_STRING))
		return false;
	add_field(p, (struct message_field){ .member = (uint64_t)symbol,
					     .number = known->number,
					     .conversion = CONVERT_SYMBOL });
	describe(p, known->name, known->number, NULL, p->next_extra);
	add_extra(p, false, (uint64_t)symbol);
	return true;
}

// Fills a field of Perfetto's message, if the payload has a member of a fitting type. Returns that
// member's index, or -1.
static int plan_known_field(struct planner *p, const struct known_field *known)
{
	const bt_field *payload = p->event->payload;
	const char *group = p->plan->known->group;
	AUTO_FREE char *lttng_name = lttng_field_name(group, known->name);
	bool is_switch = p->plan->thread_update == UPDATE_SWITCH;
	bool is_state = is_switch && text_equal(known->name, "prev_state");
	int index = is_state ? ctf_member_index(payload, CTF_OWN_STATE) : -1;
	if (index < 0)
		index = ctf_member_index(payload, lttng_name);
	if (plan_symbol(p, known) || index < 0)
		return index;

	const bt_field_class *class = class_at(payload, (uint64_t)index);
	struct message_field field = { .member = (uint64_t)index,
				       .number = known->number,
				       .is_of_previous_task = is_switch && !is_state &&
							      text_after(known->name, "prev_") };
	if (known->target == TO_BYTES && integers_in(class))
		field.conversion = CONVERT_BYTES;
	else if (known->target & TO_TEXT && is_a(class, BT_FIELD_CLASS_TYPE_STRING))
		field.conversion = CONVERT_TEXT;
	else if (known->target & TO_TEXT || !is_a(class, BT_FIELD_CLASS_TYPE_INTEGER))
		return -1;
	else if (is_state)
		field.conversion = CONVERT_STATE;
	else if (lttng_is_priority(group, known->name))
		field.conversion = CONVERT_PRIORITY;
	else if (is_a(class, BT_FIELD_CLASS_TYPE_SIGNED_INTEGER) &&
		 !(known->target & (TO_INT32 | TO_INT64)))
		describe(p, known->name, known->number, class, 0);
	add_field(p, field);
	return index;
}

static bool is_planned(const struct event_plan *plan, uint64_t index, const char *name)
{
	FOR_EACH(field, plan->fields, plan->field_count)
		if (field->member == index)
			return true;
	// These reach the trace in another way.
	return (plan->thread_update == UPDATE_SWITCH && text_equal(name, "prev_state")) ||
	       (text_equal(plan->name, "sched_process_fork") &&
		(text_equal(name, "parent_pid") || text_equal(name, "child_pid")));
}

// Perfetto's own fields come first. The members that fill none of them become extra fields.
void message_plan(const struct ctf_event *e, struct event_plan *plan)
{
	struct planner p = { e, plan, .next_extra = FIRST_EXTRA_FIELD };
	AUTO(map_deinit) struct map placed = { 0 };
	FOR_EACH(known, plan->known->fields, plan->known->field_count)
		map_set(&placed, (uint64_t)plan_known_field(&p, known), true);
	for (uint64_t i = 0; i < ctf_member_count(e->payload); i++)
		if (!map_get(&placed, i) && !is_planned(plan, i, ctf_member_name(e->payload, i)))
			add_extra(&p, false, i);
	for (int i = 0; (uint64_t)i < ctf_member_count(e->context); i++)
		if (i != plan->tid && i != plan->pid && i != plan->procname)
			add_extra(&p, true, (uint64_t)i);
	if (p.described.size)
		known_event_describe_extras(plan->known, span_of(&p.described), &plan->descriptor);
	buffer_deinit(&p.described);
}

static void write_bytes(struct buffer *out, uint32_t number, const bt_field *array)
{
	size_t begun = wire_begin(out, number);
	for (uint64_t i = 0, value = 0; i < bt.field_array_get_length(array); i++) {
		ctf_integer(bt.field_array_borrow_element_field_by_index_const(array, i), &value);
		buffer_append(out, &(uint8_t){ (uint8_t)value }, 1);
	}
	wire_end(out, begun);
}

void message_write_fields(struct mapper *m, const struct ctf_event *e, struct buffer *out)
{
	FOR_EACH(field, e->plan->fields, e->plan->field_count) {
		if (field->is_of_previous_task && e->tid == NO_TID)
			continue;
		const bt_field *member = ctf_member_at(
			field->is_of_context ? e->context : e->payload, field->member);
		uint64_t value = 0;
		if (field->conversion == CONVERT_BYTES) {
			write_bytes(out, field->number, member);
		} else if (field->conversion == CONVERT_NESTED) {
			size_t begun = wire_begin(out, field->number);
			m->interner.too_deep += ctf_field_text(out, member);
			wire_end(out, begun);
		} else if (field->conversion == CONVERT_TEXT) {
			wire_string(out, field->number, ctf_text(member));
		} else if (field->conversion == CONVERT_SYMBOL) {
			// The name may end in "+OFFSET", which Perfetto's own names lack.
			const char *text = ctf_text(member);
			AUTO_FREE char *name = xstrndup(text, strcspn(text, "+"));
			wire_uint(out, field->number,
				  intern_text(&m->interner, INTERNED_DATA_KERNEL_SYMBOLS, name));
		} else if (ctf_integer(member, &value)) {
			if (field->conversion == CONVERT_STATE && e->stream->raw_state_version)
				value = reported_state_of(value, e->stream->raw_state_version);
			else if (field->conversion == CONVERT_PRIORITY)
				value += LTTNG_PRIORITY_OFFSET;
			wire_uint(out, field->number, value);
		}
	}
}
