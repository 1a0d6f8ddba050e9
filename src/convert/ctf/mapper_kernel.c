#include "convert/ctf/mapper_kernel.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "convert/ctf/lttng.h"
#include "convert/ctf/mapper_message.h"
#include "convert/system_packets.h"
#include "ftrace/control/stats.h"
#include "reader/task_states.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	BUNDLE_BYTES = 64 << 10,
	KERNEL_CLONE_THREAD = 0x10000,
	// LTTng reports a switch's state as ftrace does from 2.10.9 on.
	LTTNG_REPORTS_STATES = 21009,
};

static const bt_value *environment_value(const bt_trace *trace, const char *key, bt_value_type type)
{
	const bt_value *value = bt.trace_borrow_environment_entry_value_by_name_const(trace, key);
	return value && bt.value_get_type(value) == type ? value : NULL;
}

static const char *environment_text(const bt_trace *trace, const char *key)
{
	const bt_value *value = environment_value(trace, key, BT_VALUE_TYPE_STRING);
	return value ? bt.value_string_get(value) : NULL;
}

static uint64_t environment_number(const bt_trace *trace, const char *key)
{
	const bt_value *value = environment_value(trace, key, BT_VALUE_TYPE_SIGNED_INTEGER);
	return value ? (uint64_t)bt.value_integer_signed_get(value) : 0;
}

static void index_known_events(struct mapper *m)
{
	size_t count;
	const struct known_event *all = known_events(&count);
	FOR_EACH(known, all, count) {
		AUTO_FREE char *name = lttng_event_name(known->group, known->name);
		size_t names_before = m->known_names.count;
		size_t number = string_table_add(&m->known_names, span_of_text(name));
		// Several vendors have events of the same name, which LTTng's names cannot tell
		// apart.
		if (number > names_before)
			map_set(&m->known_events, number, (uintptr_t)known);
		else
			map_remove(&m->known_events, number);
	}
}

void kernel_begin_trace(struct mapper *m, struct ctf_stream *stream, const bt_trace *trace)
{
	const char *tracer = environment_text(trace, "tracer_name");
	const char *release = environment_text(trace, "kernel_release");
	stream->is_own = environment_number(trace, CTF_OWN_KEY);
	stream->is_kernel = tracer && text_equal(tracer, "lttng-modules");
	if (!stream->is_kernel)
		return;
	uint64_t lttng = 10000 * environment_number(trace, "tracer_major") +
			 100 * environment_number(trace, "tracer_minor") +
			 environment_number(trace, "tracer_patchlevel");
	unsigned version = kernel_version_of(release);
	if (!stream->is_own && version &&
	    (lttng < LTTNG_REPORTS_STATES || version < KERNEL_REPORTS_STATES))
		stream->raw_state_version = version;
	if (m->has_kernel)
		return;
	m->has_kernel = true;
	index_known_events(m);
	// Perfetto interprets task states by the release. We write those of Linux 4.14 and later,
	// so an older release is not passed on.
	write_system_info(&m->sequence.sink, version >= KERNEL_REPORTS_STATES ? release : "4.14",
			  environment_text(trace, "machine"), NULL);
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	ftrace_stats_write(&(struct ftrace_stats){ 0 },
			   &(struct setup_report){ .preserved_buffer = true }, &packet);
	sink_send(&m->sequence.sink, &packet);
}

// Only LTTng's scheduler, interrupt and CPU power events are close enough to ftrace's; its others
// stay instants with all their fields. The events of our own export all have ftrace's fields.
static bool becomes_message(const struct known_event *known, bool is_own)
{
	const char *group = known->group, *name = known->name;
	return is_own || text_equal(group, "sched") || text_equal(group, "irq") ||
	       (text_equal(group, "power") && text_after(name, "cpu_"));
}

void kernel_plan(struct mapper *m, const struct ctf_event *e, struct event_plan *plan)
{
	const char *call = text_after(plan->name, "compat_");
	if (!call)
		call = plan->name;
	const char *entered = text_after(call, "syscall_entry_");
	if (text_after(call, "syscall_exit_")) {
		plan->role = CTF_SYSCALL_EXIT;
	} else if (entered) {
		AUTO_FREE char *name = xasprintf("sys_%s", entered);
		plan->role = CTF_SYSCALL_ENTRY;
		plan->name_id = intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES, name);
	} else if (text_equal(plan->name, "lttng_statedump_process_state")) {
		plan->role = e->stream->is_own ? CTF_THREAD_STATE : CTF_PLAIN;
		plan->thread_update = UPDATE_STATE_DUMP;
	} else if (text_equal(plan->name, "sched_switch")) {
		plan->thread_update = UPDATE_SWITCH;
	} else if (text_equal(plan->name, "sched_process_fork") && !e->stream->is_own) {
		plan->thread_update = UPDATE_FORK;
	}
	// Before LTTng 2.8 the softirq events had no prefix.
	AUTO_FREE char *name = text_after(plan->name, "softirq_") ? xasprintf("irq_%s", plan->name)
								  : xstrdup(plan->name);
	size_t number = string_table_find(&m->known_names, span_of_text(name));
	const struct known_event *known = map_get_pointer(&m->known_events, number);
	if (!known || !becomes_message(known, e->stream->is_own))
		return;
	plan->role = CTF_KERNEL_MESSAGE;
	plan->known = known;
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
	if (!out->size && !cpu->has_loss)
		return;
	wire_uint(out, FTRACE_EVENT_BUNDLE_CPU, number);
	wire_uint(out, FTRACE_EVENT_BUNDLE_PREVIOUS_BUNDLE_END_TIMESTAMP, cpu->written_until);
	if (cpu->has_loss)
		wire_uint(out, FTRACE_EVENT_BUNDLE_LOST_EVENTS, true);
	if (cpu->has_loss && cpu->lost)
		wire_uint(out, FTRACE_EVENT_BUNDLE_LOST_EVENT_COUNT, cpu->lost);
	AUTO(buffer_deinit) struct buffer head = { 0 };
	wire_header(&head, TRACE_PACKET_FTRACE_EVENTS, out->size);
	m->sequence.sink.write(&m->sequence.sink, (struct span[]){ span_of(&head), span_of(out) },
			       2);
	out->size = 0;
	map_clear(&cpu->described);
	cpu->has_loss = false;
	cpu->written_until = cpu->last_time;
}

// Opens an FtraceEvent in the CPU's bundle, and the message with that field number inside it.
// `begun` is for end_message.
static struct kernel_cpu *begin_message(struct mapper *m, const struct ctf_event *e,
					uint32_t number, size_t begun[2])
{
	struct kernel_cpu *cpu = kernel_cpu(m, e->stream->cpu);
	begun[0] = wire_begin(&cpu->events, FTRACE_EVENT_BUNDLE_EVENT);
	cpu->last_time = e->time;
	wire_uint(&cpu->events, FTRACE_EVENT_TIMESTAMP, e->time);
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

static void set_process(struct mapper *m, struct track_owner *owner, uint64_t pid, uint64_t time)
{
	if (!owner || !pid || pid > INT32_MAX || owner->pid)
		return;
	owner->pid = (uint32_t)pid;
	write_thread_group(&m->sequence.sink, time, owner->tid, owner->pid);
}

static void update_for_fork(struct mapper *m, struct ctf_event *e)
{
	uint64_t parent = ctf_number(e->payload, "parent_tid", 0);
	uint64_t tid = ctf_number(e->payload, "child_tid", 0);
	uint64_t pid = ctf_number(e->payload, "child_pid", 0);
	e->tid = parent <= INT32_MAX ? (uint32_t)parent : NO_TID;
	set_process(m, mapper_thread(m, parent), ctf_number(e->payload, "parent_pid", 0), e->time);
	struct track_owner *child = mapper_new_thread(m, tid);
	if (!child || !pid || pid > INT32_MAX)
		return;
	child->pid = (uint32_t)pid;
	if (e->plan->role == CTF_KERNEL_MESSAGE)
		write_new_task(m, e, tid, pid != tid);
}

static void update_for_switch(struct mapper *m, struct ctf_event *e)
{
	struct kernel_cpu *cpu = kernel_cpu(m, e->stream->cpu);
	uint64_t next = ctf_number(e->payload, "next_tid", NO_TID);
	if (e->tid == NO_TID) {
		e->tid = (uint32_t)ctf_number(e->payload, "prev_tid", NO_TID);
		struct track_owner *owner = mapper_thread(m, e->tid);
		if (owner)
			e->owner = owner;
	}
	cpu->knows_task = next <= INT32_MAX;
	cpu->tid = (uint32_t)next;
	// Readers take names from sched_switch messages, but not from instants.
	if (e->plan->role != CTF_PLAIN)
		return;
	struct track_owner *owner = mapper_thread(m, next);
	if (owner && !owner->name)
		owner->name = xstrdup(ctf_text(ctf_member(e->payload, "next_comm")));
}

static void update_for_state_dump(struct mapper *m, const struct ctf_event *e)
{
	struct track_owner *thread = mapper_thread(m, ctf_number(e->payload, "tid", 0));
	const char *name = ctf_text(ctf_member(e->payload, "name"));
	set_process(m, thread, ctf_number(e->payload, "pid", 0), e->time);
	if (thread && *name)
		write_thread_name(&m->sequence.sink, e->time, thread->tid, span_of_text(name));
}

void kernel_update_threads(struct mapper *m, struct ctf_event *e)
{
	if (e->plan->thread_update == UPDATE_SWITCH)
		update_for_switch(m, e);
	else if (e->plan->thread_update == UPDATE_FORK)
		update_for_fork(m, e);
	else
		update_for_state_dump(m, e);
}

// A bundle describes the extra fields of each message once. So if another trace's class has
// described the same message, perhaps with other fields, a new bundle begins.
static void describe_extras(struct mapper *m, const struct ctf_event *e, struct kernel_cpu *cpu)
{
	const struct event_plan *plan = e->plan;
	const struct event_plan *described = map_get_pointer(&cpu->described, plan->known->number);
	if (described == plan)
		return;
	if (described)
		kernel_flush(m, e->stream->cpu);
	map_set(&cpu->described, plan->known->number, (uintptr_t)plan);
	buffer_append(&cpu->events, plan->descriptor.data, plan->descriptor.size);
}

static void write_message(struct mapper *m, const struct ctf_event *e)
{
	const struct event_plan *plan = e->plan;
	struct kernel_cpu *cpu = kernel_cpu(m, e->stream->cpu);
	if (plan->descriptor.size)
		describe_extras(m, e, cpu);
	size_t begun[2];
	begin_message(m, e, plan->known->number, begun);
	message_write_fields(m, e, &cpu->events);
	end_message(m, e, begun);
}

// Perfetto turns ftrace's numbered system calls into slices on the thread's track. LTTng's are
// written as such slices directly, which needs no table of numbers and keeps the typed arguments.
static bool write_syscall(struct mapper *m, const struct ctf_event *e)
{
	struct track_owner *owner = e->owner;
	bool is_entry = e->plan->role == CTF_SYSCALL_ENTRY;
	if (owner->tid == NO_TID || (!is_entry && !owner->is_in_syscall))
		return false;
	uint64_t track = mapper_track_of(m, owner);
	if (is_entry) {
		// The exit of the previous call was lost.
		if (owner->is_in_syscall)
			mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_END, 0);
		mapper_add_arguments(m, e);
		mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_BEGIN, e->plan->name_id);
	} else {
		// The end's arguments join those of the beginning, which already has the contexts.
		arguments_add_members(&m->interner, &m->fields, e->payload);
		mapper_write(m, e, track, TRACK_EVENT_TYPE_SLICE_END, 0);
	}
	owner->is_in_syscall = is_entry;
	return true;
}

bool kernel_write(struct mapper *m, const struct ctf_event *e)
{
	if (e->plan->role == CTF_KERNEL_MESSAGE)
		write_message(m, e);
	else if (e->plan->role == CTF_THREAD_STATE)
		m->conversion->events--; // our export added it, only to name a thread
	else
		return write_syscall(m, e);
	return true;
}
