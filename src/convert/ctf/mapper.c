#include "convert/ctf/mapper.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "convert/ctf/lttng.h"
#include "convert/ctf/mapper_functions.h"
#include "convert/ctf/mapper_kernel.h"
#include "convert/ctf/mapper_libraries.h"
#include "convert/ctf/mapper_message.h"
#include "ftrace/control/selection.h"
#include "ftrace/translate/translator.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	// Our own reader sorts events, and holds them until it is told that no earlier ones will
	// come. It is told so after this many.
	EVENTS_BETWEEN_ADVANCES = 4096,
	// How long a library's load may wait for its build id and debug link.
	LOAD_WAIT_NS = 100 * 1000 * 1000,
};

struct mapper *mapper_create(struct conversion *conversion, uint32_t machine_id)
{
	struct mapper *m = xcalloc(1, sizeof(*m));
	m->conversion = conversion;
	sequence_init(&m->sequence, conversion, machine_id);
	m->tracks.sink = m->interner.sink = &m->sequence.sink;
	return m;
}

void mapper_begin_stream(struct mapper *m, struct ctf_stream *stream, const bt_trace *trace,
			 const char *name, uint64_t key)
{
	// The first descriptor also clears the sequence's state, so it must precede any interned
	// name.
	uint64_t track = tracks_named(&m->tracks, 0, name, key, false);
	*stream = (struct ctf_stream){
		.owner = { .track = track, .tid = NO_TID, .is_described = true },
		.cpu = NO_CPU,
	};
	kernel_begin_trace(m, stream, trace);
}

void mapper_begin_packet(struct mapper *m, struct ctf_stream *stream, const bt_field *context)
{
	uint64_t cpu = ctf_number(context, "cpu_id", NO_CPU);
	stream->cpu = cpu < TRANSLATOR_MAX_CPUS ? (uint32_t)cpu : NO_CPU;
	stream->packet_arguments.size = 0;
	arguments_add_group(&m->interner, &stream->packet_arguments, "packet_context", context);
}

void mapper_add_loss(struct mapper *m, struct ctf_stream *stream, uint64_t time, uint64_t events,
		     uint64_t packets)
{
	if (stream->is_kernel && stream->cpu != NO_CPU) {
		kernel_flush(m, stream->cpu);
		struct kernel_cpu *cpu = kernel_cpu(m, stream->cpu);
		cpu->knows_task = false;
		cpu->has_loss = m->conversion->options->purpose != FOR_LISTING;
		cpu->lost = events;
		if (cpu->has_loss)
			return; // the CPU's next bundle reports it
	}
	mapper_write_loss(m, stream, time, events, packets);
}

// The index of a thread's or a process's id in the context, or -1. The id in a pid namespace serves
// only outside a kernel trace, whose sched events do not use it.
static int index_of_id(const struct ctf_event *e, const char *name, const char *name_in_namespace)
{
	int index = ctf_member_index(e->context, name);
	if (index < 0 && !e->stream->is_kernel)
		index = ctf_member_index(e->context, name_in_namespace);
	return index;
}

static void choose_role(struct mapper *m, const struct ctf_event *e, struct event_plan *plan)
{
	static const char *const own[] = { CTF_OWN_TRACK_EVENTS };
	if (e->stream->is_kernel && e->stream->cpu != NO_CPU) {
		kernel_plan(m, e, plan);
	} else {
		functions_plan(plan);
		libraries_plan(plan);
	}
	FOR_EACH(name, own, ARRAY_SIZE(own)) {
		if (e->stream->is_own && text_equal(*name, plan->name) &&
		    ctf_member(e->payload, "track")) {
			plan->role = CTF_OWN_TRACK_EVENT;
			plan->subtype = TRACK_EVENT_TYPE_SLICE_BEGIN + (int)(name - own);
		}
	}
}

// A listing shows every event as it was recorded, and so does --self-describe for those it names.
static bool stays_plain(const struct convert_options *options, const struct event_plan *plan)
{
	FOR_EACH(pattern, options->self_describe.items, options->self_describe.count)
		if (selection_matches(*pattern, "", plan->name) ||
		    fnmatch(*pattern, plan->name, 0) == 0 ||
		    (plan->known &&
		     selection_matches(*pattern, plan->known->group, plan->known->name)))
			return true;
	return options->purpose == FOR_LISTING;
}

// A class has two plans, since a kernel event without a CPU cannot become an ftrace event. The
// class's address is aligned, so adding 1 gives a key that no other class has.
static inline uint64_t plan_key(const bt_event_class *event_class, const struct ctf_stream *stream)
{
	return (uintptr_t)event_class + (stream->cpu == NO_CPU);
}

static NO_INLINE const struct event_plan *make_plan(struct mapper *m, const struct ctf_event *e,
						    const bt_event_class *class)
{
	struct event_plan *plan = xcalloc(1, sizeof(*plan));
	map_set(&m->plans, plan_key(class, e->stream), (uintptr_t)plan);
	plan->name = bt.event_class_get_name(class);
	if (!plan->name)
		plan->name = "unnamed";
	plan->tid = index_of_id(e, "tid", "vtid");
	plan->pid = index_of_id(e, "pid", "vpid");
	plan->procname = ctf_member_index(e->context, "procname");
	choose_role(m, e, plan);
	if (stays_plain(m->conversion->options, plan))
		plan->role = CTF_PLAIN;
	if (plan->role == CTF_KERNEL_MESSAGE)
		message_plan(e, plan);
	if (!plan->name_id || plan->role == CTF_PLAIN)
		plan->name_id = intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES, plan->name);
	return plan;
}

static ALWAYS_INLINE const bt_field *context_member(const struct ctf_event *e, int index)
{
	return index < 0 ? NULL : ctf_member_at(e->context, (uint64_t)index);
}

// The thread is the one in the event's context or else, for a kernel event, the CPU's running task.
static uint32_t tid_of(struct mapper *m, const struct ctf_event *e)
{
	uint64_t tid;
	if (ctf_integer(context_member(e, e->plan->tid), &tid))
		return tid <= INT32_MAX ? (uint32_t)tid : NO_TID;
	if (!e->stream->is_kernel || e->stream->cpu == NO_CPU)
		return NO_TID;
	const struct kernel_cpu *cpu = kernel_cpu(m, e->stream->cpu);
	return cpu->knows_task ? cpu->tid : NO_TID;
}

static void find_owner(struct mapper *m, struct ctf_event *e)
{
	e->tid = tid_of(m, e);
	struct track_owner *thread = e->tid == NO_TID ? NULL : mapper_thread(m, e->tid);
	e->owner = thread ? thread : &e->stream->owner;

	uint64_t pid;
	if (ctf_integer(context_member(e, e->plan->pid), &pid) && pid && pid <= INT32_MAX) {
		// A known tid in another process has been reused.
		if (thread && thread->pid && thread->pid != pid) {
			thread = mapper_new_thread(m, e->tid);
			if (thread)
				e->owner = thread;
		}
		// A stream as owner has the process of its latest event.
		e->owner->pid = (uint32_t)pid;
	}
	if (thread && !thread->name && e->plan->procname >= 0)
		thread->name = xstrdup(ctf_text(context_member(e, e->plan->procname)));
}

// Turns what our own export made of a track event back into one.
static void write_own_track_event(struct mapper *m, const struct ctf_event *e)
{
	const char *track_name = ctf_text(ctf_member(e->payload, "track"));
	const bt_field *arguments = ctf_member(e->payload, "args");
	const bt_field *value = ctf_member(arguments, "value");
	uint64_t pid = ctf_number(e->payload, "pid", 0);
	bool is_counter = e->plan->subtype == TRACK_EVENT_TYPE_COUNTER;
	bool has_thread = e->owner->tid != NO_TID;
	if (has_thread && pid <= INT32_MAX)
		e->owner->pid = (uint32_t)pid;
	uint64_t track = mapper_track_of(m, e->owner);
	if (*track_name || is_counter)
		track = tracks_named(&m->tracks, has_thread ? track : 0, track_name, 0, is_counter);
	if (!is_counter)
		wire_string(&m->fields, TRACK_EVENT_NAME, ctf_text(ctf_member(e->payload, "name")));
	uint64_t number;
	if (is_counter && ctf_integer(value, &number))
		wire_uint(&m->fields, TRACK_EVENT_COUNTER_VALUE, number);
	else if (is_counter && value &&
		 bt.field_get_class_type(value) == BT_FIELD_CLASS_TYPE_DOUBLE_PRECISION_REAL)
		wire_double(&m->fields, TRACK_EVENT_DOUBLE_COUNTER_VALUE,
			    bt.field_real_double_precision_get_value(value));
	else if (arguments && bt.field_get_class_type(arguments) == BT_FIELD_CLASS_TYPE_STRUCTURE)
		arguments_add_members(&m->interner, &m->fields, arguments);
	mapper_write(m, e, track, e->plan->subtype, 0);
}

static void write_instant(struct mapper *m, const struct ctf_event *e)
{
	struct track_owner *owner = e->owner;
	uint64_t track = mapper_track_of(m, owner);
	// The kernel's many events would bury a thread's own slices, so they get a child track.
	if (e->stream->is_kernel && owner->tid != NO_TID) {
		if (!owner->kernel_track)
			owner->kernel_track =
				tracks_named(&m->tracks, track, "Kernel events", 0, false);
		track = owner->kernel_track;
	}
	mapper_add_arguments(m, e);
	mapper_write(m, e, track, TRACK_EVENT_TYPE_INSTANT, e->plan->name_id);
}

// Writes what is held back, and tells our own reader up to which time it has all events.
static void advance_reader(struct mapper *m, uint64_t time)
{
	// A bundle that has only a loss stays, because the event after a loss gives it its time.
	for (uint32_t cpu = 0; cpu < m->cpu_count; cpu++)
		if (m->cpus[cpu].events.size)
			kernel_flush(m, cpu);
	uint64_t earliest_load = libraries_flush(m, time - MIN(time, LOAD_WAIT_NS));
	conversion_advance(m->conversion, MIN(time, earliest_load));
	m->since_advance = 0;
}

// Returns false if the event is still to be written, as a plain instant.
static bool write_by_role(struct mapper *m, const struct ctf_event *e)
{
	switch (e->plan->role) {
	case CTF_PLAIN:
		return false;
	case CTF_FUNCTION_ENTRY:
	case CTF_FUNCTION_EXIT:
		return functions_write(m, e);
	case CTF_LIBRARY:
		return libraries_write(m, e);
	case CTF_OWN_TRACK_EVENT:
		write_own_track_event(m, e);
		return true;
	default:
		return kernel_write(m, e);
	}
}

void mapper_add_event(struct mapper *m, struct ctf_stream *stream, const bt_event *event,
		      uint64_t time)
{
	if (m->conversion->options->purpose != FOR_PERFETTO &&
	    ++m->since_advance > EVENTS_BETWEEN_ADVANCES)
		advance_reader(m, time);
	m->conversion->events++;
	struct ctf_event e = { .stream = stream,
			       .event = event,
			       .payload = bt.event_borrow_payload_field_const(event),
			       .context = bt.event_borrow_common_context_field_const(event),
			       .time = time };
	const bt_event_class *class = bt.event_borrow_class_const(event);
	e.plan = map_get_pointer(&m->plans, plan_key(class, stream));
	if (UNLIKELY(!e.plan))
		e.plan = make_plan(m, &e, class);
	find_owner(m, &e);
	if (e.plan->thread_update)
		kernel_update_threads(m, &e);
	if (!write_by_role(m, &e))
		write_instant(m, &e);
}

void mapper_finish(struct mapper *m)
{
	for (uint32_t cpu = 0; cpu < m->cpu_count; cpu++)
		kernel_flush(m, cpu);
	libraries_flush(m, UINT64_MAX);
	// A thread whose process never became known is shown as a process of its own.
	for (size_t i = 0; i < m->thread_count; i++) {
		struct track_owner *thread = m->threads[i];
		if (thread->is_used && !thread->is_described)
			mapper_describe_thread(m, thread, thread->pid ? thread->pid : thread->tid);
	}
	if (m->interner.too_deep)
		conversion_damage(m->conversion,
				  "%" PRIu64 " values are left out: they are nested too deeply",
				  m->interner.too_deep);
}
