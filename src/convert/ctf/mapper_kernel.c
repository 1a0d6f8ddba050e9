// LTTng's kernel events become the ftrace events that Perfetto builds its tracks from.
#include "base/cleanup.h"
#include "base/text.h"
#include "convert/ctf/lttng.h"
#include "convert/ctf/mapper.h"
#include "ftrace/control/stats.h"
#include "ftrace/translate/field_types.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	BUNDLE_BYTES = 64 << 10,
	KERNEL_CLONE_THREAD = 0x10000,
	// LTTng reports a switch's state as ftrace does from 2.10.9 on.
	LTTNG_REPORTS_STATES = 21009,
};

enum field_change {
	CHANGE_NOTHING,
	CHANGE_PRIORITY,
	CHANGE_STATE,
	CHANGE_SYMBOL, // a function's name is interned
	CHANGE_ARRAY,
};

struct message_field {
	uint64_t member; // of the payload
	uint32_t number;
	bool is_text;
	enum field_change change;
};

static const bt_value *setting(const bt_trace *trace, const char *key, bt_value_type type)
{
	const bt_value *value = bt.trace_borrow_environment_entry_value_by_name_const(trace, key);
	return value && bt.value_get_type(value) == type ? value : NULL;
}

static const char *text_setting(const bt_trace *trace, const char *key)
{
	const bt_value *value = setting(trace, key, BT_VALUE_TYPE_STRING);
	return value ? bt.value_string_get(value) : NULL;
}

static uint64_t number_setting(const bt_trace *trace, const char *key)
{
	const bt_value *value = setting(trace, key, BT_VALUE_TYPE_SIGNED_INTEGER);
	return value ? (uint64_t)bt.value_integer_signed_get(value) : 0;
}

static void index_known_events(struct mapper *m)
{
	size_t count;
	const struct known_event *all = known_events(&count);
	FOR_EACH(known, all, count) {
		AUTO_FREE char *name = lttng_event_name(known->group, known->name);
		uint64_t key = hash_bytes(0, span_of_text(name));
		// Several vendors have an event of the same name.
		map_set(&m->known_names, key, map_get(&m->known_names, key) ? 1 : (uintptr_t)known);
	}
}

void kernel_begin_trace(struct mapper *m, struct ctf_stream *stream, const bt_trace *trace)
{
	const char *tracer = text_setting(trace, "tracer_name");
	const char *release = text_setting(trace, "kernel_release");
	stream->is_own = number_setting(trace, CTF_OWN_KEY);
	stream->is_kernel = tracer && text_equal(tracer, "lttng-modules");
	if (!stream->is_kernel)
		return;
	uint64_t lttng = 10000 * number_setting(trace, "tracer_major") +
			 100 * number_setting(trace, "tracer_minor") +
			 number_setting(trace, "tracer_patchlevel");
	unsigned version = kernel_version_of(release);
	if (!stream->is_own && version &&
	    (lttng < LTTNG_REPORTS_STATES || version < KERNEL_REPORTS_STATES))
		stream->raw_states = version;
	if (m->has_kernel)
		return;
	m->has_kernel = true;
	index_known_events(m);
	// Perfetto reads states by the release, and those that we write are a newer kernel's.
	write_system_info(&m->sequence.sink, version >= KERNEL_REPORTS_STATES ? release : "4.14",
			  text_setting(trace, "machine"));
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	ftrace_stats_write(&(struct ftrace_stats){ 0 },
			   &(struct setup_report){ .preserved_buffer = true }, &packet);
	sink_send(&m->sequence.sink, &packet);
}

static int64_t member_index(const bt_field *payload, const char *name)
{
	for (uint64_t i = 0; i < ctf_member_count(payload); i++)
		if (text_equal(ctf_member_name(payload, i), name))
			return (int64_t)i;
	return -1;
}

static void plan_field(const struct ctf_event *e, struct event_plan *plan,
		       const struct known_field *place)
{
	const char *group = plan->known->group, *name = place->name;
	AUTO_FREE char *own_name = lttng_field_name(group, name),
		       *twin = xasprintf("%s_symbol", name);
	bool is_state = plan->follows == FOLLOWS_SWITCH && text_equal(name, "prev_state");
	int64_t index = member_index(e->payload, is_state ? CTF_OWN_STATE : twin);
	struct message_field field = { .number = place->number,
				       .is_text = place->target & TO_TEXT };
	if (index >= 0 && !is_state && !field.is_text)
		field.change = CHANGE_SYMBOL;
	else if (index < 0 || !is_state)
		index = member_index(e->payload, own_name);
	if (index < 0)
		return;
	field.member = (uint64_t)index;
	bt_field_class_type type = bt.field_get_class_type(
		bt.field_structure_borrow_member_field_by_index_const(e->payload, field.member));
	if (field.is_text && bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_ARRAY))
		field.change = CHANGE_ARRAY;
	else if (field.is_text || field.change
			 ? type != BT_FIELD_CLASS_TYPE_STRING
			 : !bt_field_class_type_is(type, BT_FIELD_CLASS_TYPE_INTEGER))
		return;
	else if (is_state || lttng_is_priority(group, name))
		field.change = is_state ? CHANGE_STATE : CHANGE_PRIORITY;
	if (field.change != CHANGE_ARRAY || place->target == TO_BYTES)
		*APPEND(plan->fields, plan->field_count) = field;
}

// Other events of LTTng's differ too much from ftrace's, and keep all their fields as instants. Our
// own have ftrace's fields.
static bool becomes_message(const struct known_event *known, bool is_own)
{
	const char *group = known->group, *name = known->name;
	return is_own || text_equal(group, "sched") || text_equal(group, "irq") ||
	       (text_equal(group, "power") && text_after(name, "cpu_"));
}

void kernel_plan(struct mapper *m, const struct ctf_event *e, struct event_plan *plan)
{
	const char *call = text_after(plan->name, "compat_"), *rest;
	call = call ? call : plan->name;
	if (text_after(call, "syscall_exit_")) {
		plan->role = CTF_CALL_EXIT;
	} else if ((rest = text_after(call, "syscall_entry_"))) {
		AUTO_FREE char *name = xasprintf("sys_%s", rest);
		plan->role = CTF_CALL_ENTRY;
		plan->name_id = intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES, name);
	} else if (text_equal(plan->name, "lttng_statedump_process_state")) {
		plan->role = e->stream->is_own ? CTF_THREAD_STATE : CTF_PLAIN;
		plan->follows = FOLLOWS_STATE;
	} else if (text_equal(plan->name, "sched_switch")) {
		plan->follows = FOLLOWS_SWITCH;
	} else if (text_equal(plan->name, "sched_process_fork") && !e->stream->is_own) {
		plan->follows = FOLLOWS_FORK;
	}
	// Before LTTng 2.8 the softirq events had no prefix.
	AUTO_FREE char *name = text_after(plan->name, "softirq_") ? xasprintf("irq_%s", plan->name)
								  : xstrdup(plan->name);
	uint64_t key = hash_bytes(0, span_of_text(name));
	const struct known_event *known =
		map_get(&m->known_names, key) > 1 ? map_get_pointer(&m->known_names, key) : NULL;
	if (!known || !becomes_message(known, e->stream->is_own))
		return;
	plan->role = CTF_KERNEL_MESSAGE;
	plan->known = known;
	FOR_EACH(place, known->fields, known->field_count)
		plan_field(e, plan, place);
}

void kernel_note_left_out(struct mapper *m, const struct ctf_event *e,
			  const struct event_plan *plan)
{
	for (uint64_t i = 0; i < ctf_member_count(e->payload); i++) {
		const char *name = ctf_member_name(e->payload, i);
		AUTO_FREE char *twin = xasprintf("%s_symbol", name);
		// A length, or a value that another field stands for.
		bool is_kept = *name == '_' || ctf_member(e->payload, twin) ||
			       text_equal(name, "prev_state") || text_equal(name, "parent_pid") ||
			       text_equal(name, "child_pid");
		FOR_EACH(field, plan->fields, plan->field_count)
			is_kept |= field->member == i;
		if (!is_kept)
			strings_addf(&m->left_out, "%s.%s", plan->name, name);
	}
	for (int i = 0; (uint64_t)i < ctf_member_count(e->context); i++)
		if (i != plan->tid && i != plan->pid && i != plan->procname)
			strings_addf(&m->left_out, "context %s",
				     ctf_member_name(e->context, (uint64_t)i));
}

struct kernel_cpu *kernel_cpu(struct mapper *m, uint32_t cpu)
{
	while (m->cpu_count <= cpu)
		APPEND(m->cpus, m->cpu_count)->tid = 0;
	return &m->cpus[cpu];
}

void kernel_flush(struct mapper *m, uint32_t number)
{
	struct kernel_cpu *cpu = kernel_cpu(m, number);
	struct buffer *out = &cpu->events;
	if (!out->size && !cpu->has_gap)
		return;
	wire_uint(out, FTRACE_EVENT_BUNDLE_CPU, number);
	wire_uint(out, FTRACE_EVENT_BUNDLE_PREVIOUS_BUNDLE_END_TIMESTAMP, cpu->written_until);
	if (cpu->has_gap)
		wire_uint(out, FTRACE_EVENT_BUNDLE_LOST_EVENTS, true);
	if (cpu->has_gap && cpu->lost)
		wire_uint(out, FTRACE_EVENT_BUNDLE_LOST_EVENT_COUNT, cpu->lost);
	AUTO(buffer_deinit) struct buffer head = { 0 };
	wire_header(&head, TRACE_PACKET_FTRACE_EVENTS, out->size);
	m->sequence.sink.write(&m->sequence.sink, (struct span[]){ span_of(&head), span_of(out) },
			       2);
	out->size = 0;
	cpu->has_gap = false;
	cpu->written_until = cpu->last_time;
}

// Gives what wire_end needs for the event and for its message.
static struct kernel_cpu *begin_message(struct mapper *m, const struct ctf_event *e,
					uint32_t number, size_t begun[2])
{
	struct kernel_cpu *cpu = kernel_cpu(m, e->stream->cpu);
	begun[0] = wire_begin(&cpu->events, FTRACE_EVENT_BUNDLE_EVENT);
	wire_uint(&cpu->events, FTRACE_EVENT_TIMESTAMP, cpu->last_time = e->time);
	wire_uint(&cpu->events, FTRACE_EVENT_PID, e->tid == NO_TID ? 0 : e->tid);
	begun[1] = wire_begin(&cpu->events, number);
	return cpu;
}

static void end_message(struct mapper *m, const struct ctf_event *e, const size_t begun[2])
{
	struct buffer *events = &m->cpus[e->stream->cpu].events;
	wire_end(events, begun[1]);
	wire_end(events, begun[0]);
	if (events->size >= BUNDLE_BYTES)
		kernel_flush(m, e->stream->cpu);
}

// Perfetto learns of new threads from task_newtask, which LTTng lacks.
static void write_new_task(struct mapper *m, const struct ctf_event *e, uint64_t tid,
			   bool is_thread)
{
	const struct known_event *known = known_event_find("task", "task_newtask");
	size_t begun[2];
	struct buffer *out = &begin_message(m, e, known->number, begun)->events;
	wire_uint(out, known_field_find(known, "pid")->number, tid);
	wire_string(out, known_field_find(known, "comm")->number,
		    ctf_text(ctf_member(e->payload, "child_comm")));
	wire_uint(out, known_field_find(known, "clone_flags")->number,
		  is_thread ? KERNEL_CLONE_THREAD : 0);
	end_message(m, e, begun);
}

static void set_process(struct mapper *m, struct actor *actor, uint64_t pid, uint64_t time)
{
	if (!actor || !pid || pid > INT32_MAX || actor->pid)
		return;
	actor->pid = (uint32_t)pid;
	write_thread_group(&m->sequence.sink, time, actor->tid, actor->pid);
}

static void follow_fork(struct mapper *m, struct ctf_event *e)
{
	uint64_t parent = ctf_number(e->payload, "parent_tid", 0),
		 tid = ctf_number(e->payload, "child_tid", 0);
	uint64_t pid = ctf_number(e->payload, "child_pid", 0);
	e->tid = parent <= INT32_MAX ? (uint32_t)parent : NO_TID;
	set_process(m, mapper_thread(m, parent), ctf_number(e->payload, "parent_pid", 0), e->time);
	struct actor *child = mapper_new_thread(m, tid);
	if (!child || !pid || pid > INT32_MAX)
		return;
	child->pid = (uint32_t)pid;
	if (e->plan->role == CTF_KERNEL_MESSAGE)
		write_new_task(m, e, tid, pid != tid);
}

static void follow_switch(struct mapper *m, struct ctf_event *e)
{
	struct kernel_cpu *cpu = kernel_cpu(m, e->stream->cpu);
	uint64_t next = ctf_number(e->payload, "next_tid", NO_TID);
	if (e->tid == NO_TID) {
		e->tid = (uint32_t)ctf_number(e->payload, "prev_tid", NO_TID);
		struct actor *actor = mapper_thread(m, e->tid);
		e->actor = actor ? actor : e->actor;
	}
	cpu->knows_task = next <= INT32_MAX;
	cpu->tid = (uint32_t)next;
	// As instants, switches tell no one the names.
	struct actor *actor = e->plan->role == CTF_PLAIN ? mapper_thread(m, next) : NULL;
	if (actor && !actor->name)
		actor->name = xstrdup(ctf_text(ctf_member(e->payload, "next_comm")));
}

void kernel_follow(struct mapper *m, struct ctf_event *e)
{
	if (e->plan->follows == FOLLOWS_SWITCH) {
		follow_switch(m, e);
	} else if (e->plan->follows == FOLLOWS_FORK) {
		follow_fork(m, e);
	} else {
		struct actor *actor = mapper_thread(m, ctf_number(e->payload, "tid", 0));
		const char *name = ctf_text(ctf_member(e->payload, "name"));
		set_process(m, actor, ctf_number(e->payload, "pid", 0), e->time);
		if (actor && *name)
			write_thread_name(&m->sequence.sink, e->time, actor->tid,
					  span_of_text(name));
	}
}

static void write_bytes(struct buffer *out, uint32_t number, const bt_field *array)
{
	size_t begun = wire_begin(out, number);
	for (uint64_t i = 0, value; i < bt.field_array_get_length(array); i++)
		if (ctf_integer(bt.field_array_borrow_element_field_by_index_const(array, i),
				&value))
			buffer_append(out, &(uint8_t){ (uint8_t)value }, 1);
	wire_end(out, begun);
}

static void write_message(struct mapper *m, const struct ctf_event *e)
{
	size_t begun[2];
	struct buffer *out = &begin_message(m, e, e->plan->known->number, begun)->events;
	FOR_EACH(field, e->plan->fields, e->plan->field_count) {
		const bt_field *member = bt.field_structure_borrow_member_field_by_index_const(
			e->payload, field->member);
		uint64_t value = 0;
		if (field->change == CHANGE_ARRAY) {
			write_bytes(out, field->number, member);
		} else if (field->is_text) {
			wire_string(out, field->number, ctf_text(member));
		} else if (field->change == CHANGE_SYMBOL) {
			// The name may have an offset, which Perfetto's own names lack.
			const char *text = ctf_text(member);
			AUTO_FREE char *name = xstrndup(text, strcspn(text, "+"));
			wire_uint(out, field->number,
				  intern_text(&m->interner, INTERNED_DATA_KERNEL_SYMBOLS, name));
		} else if (ctf_integer(member, &value)) {
			if (field->change == CHANGE_STATE && e->stream->raw_states)
				value = reported_state_of(value, e->stream->raw_states);
			wire_uint(out, field->number,
				  value + (field->change == CHANGE_PRIORITY ? LTTNG_PRIORITY_OFFSET
									    : 0));
		}
	}
	end_message(m, e, begun);
}

// As slices on the thread's own track, which is what Perfetto makes of ftrace's numbered calls,
// they need no table of numbers and keep their typed arguments.
static bool write_call(struct mapper *m, const struct ctf_event *e)
{
	struct actor *actor = e->actor;
	bool is_entry = e->plan->role == CTF_CALL_ENTRY;
	if (actor->tid == NO_TID || (!is_entry && !actor->is_in_call))
		return false;
	uint64_t track = mapper_track_of(m, actor);
	if (is_entry && actor->is_in_call)
		mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_END, 0); // its exit was lost
	// The end's arguments join those of the beginning, which has the contexts.
	if (is_entry)
		mapper_add_arguments(m, e);
	else
		arguments_add_members(&m->interner, &m->fields, e->payload);
	mapper_write(m, e, track,
		     is_entry ? TRACK_EVENT_TYPE_SLICE_BEGIN : TRACK_EVENT_TYPE_SLICE_END,
		     is_entry ? e->plan->name_id : 0);
	actor->is_in_call = is_entry;
	return true;
}

bool kernel_write(struct mapper *m, const struct ctf_event *e)
{
	if (e->plan->role == CTF_KERNEL_MESSAGE)
		write_message(m, e);
	else if (e->plan->role == CTF_THREAD_STATE)
		m->conversion->events--; // our export made it up
	else
		return write_call(m, e);
	return true;
}
