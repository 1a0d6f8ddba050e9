#include "convert/ctf/mapper.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "convert/ctf/lttng.h"
#include "ftrace/control/selection.h"
#include "ftrace/translate/translator.h"
#include "reader/threads.h"
#include "wire/varint.h"
#include "wire/writer.h"

enum {
	// After so many events all that waits is written, and the reader may go on.
	CHECKPOINT_EVENTS = 4096,
	// A load's build id and debug link come right after it.
	LOAD_WAIT_NS = 100 * 1000 * 1000,
};

struct mapper *mapper_create(struct conversion *conversion)
{
	struct mapper *m = xcalloc(1, sizeof(*m));
	m->conversion = conversion;
	sequence_init(&m->sequence, conversion);
	m->tracks.sink = m->interner.sink = &m->sequence.sink;
	return m;
}

struct actor *mapper_new_thread(struct mapper *m, uint64_t tid)
{
	if (!tid || tid > INT32_MAX || m->actor_count == THREADS_MAX)
		return NULL;
	struct actor *actor = xcalloc(1, sizeof(*actor));
	actor->tid = (uint32_t)tid;
	actor->track = hash_mix(hash_mix(0x637466, tid), m->actor_count) >> 8 | 1;
	map_set(&m->threads, tid, (uintptr_t)actor);
	return *APPEND(m->actors, m->actor_count) = actor;
}

struct actor *mapper_thread(struct mapper *m, uint64_t tid)
{
	struct actor *actor = map_get_pointer(&m->threads, tid);
	return actor ? actor : mapper_new_thread(m, tid);
}

static void describe(struct mapper *m, struct actor *actor, uint32_t pid)
{
	tracks_describe_thread(&m->tracks, actor->track, pid, actor->tid, actor->name);
	actor->is_described = true;
}

// Perfetto takes a thread in another process for another thread, so the description waits until the
// process is known. Our own reader needs it first, and can be told of the process later.
uint64_t mapper_track_of(struct mapper *m, struct actor *actor)
{
	actor->is_used = true;
	if (!actor->is_described && (actor->pid || m->conversion->options->purpose != FOR_PERFETTO))
		describe(m, actor, actor->pid);
	return actor->track;
}

void mapper_begin_stream(struct mapper *m, struct ctf_stream *stream, const bt_trace *trace,
			 const char *name, uint64_t key)
{
	// The first description also clears the sequence's state, so it comes before any name.
	*stream = (struct ctf_stream){ .actor = { .track = tracks_named(&m->tracks, 0, name, key,
									false),
						  .tid = NO_TID,
						  .is_described = true },
				       .cpu = NO_CPU };
	kernel_begin_trace(m, stream, trace);
}

void mapper_begin_packet(struct mapper *m, struct ctf_stream *stream, const bt_field *context)
{
	uint64_t cpu = ctf_number(context, "cpu_id", NO_CPU);
	stream->cpu = cpu < TRANSLATOR_MAX_CPUS ? (uint32_t)cpu : NO_CPU;
	stream->packet_arguments.size = 0;
	arguments_add_group(&m->interner, &stream->packet_arguments, "packet_context", context);
}

void mapper_add_arguments(struct mapper *m, const struct ctf_event *e)
{
	arguments_add_members(&m->interner, &m->fields, e->payload);
	arguments_add_group(&m->interner, &m->fields, "specific_context",
			    bt.event_borrow_specific_context_field_const(e->event));
	arguments_add_group(&m->interner, &m->fields, "common_context", e->context);
	buffer_append(&m->fields, e->stream->packet_arguments.data,
		      e->stream->packet_arguments.size);
}

static ALWAYS_INLINE uint8_t *put_number(uint8_t *out, uint32_t number, uint64_t value)
{
	return varint_put(varint_put_small(out, WIRE_TAG(number, WIRE_VARINT)), value);
}

// `lost` is NULL unless it marks a loss.
static void write_packet(struct mapper *m, const struct ctf_event *e, uint64_t track, int type,
			 uint64_t name_id, const uint64_t *lost)
{
	uint8_t outer[8 * (3 + VARINT_MAX_SIZE)], inner[4 * (1 + VARINT_MAX_SIZE)];
	uint8_t *inner_end = put_number(inner, TRACK_EVENT_TYPE, (uint64_t)type);
	inner_end = put_number(inner_end, TRACK_EVENT_TRACK_UUID, track);
	if (name_id)
		inner_end = put_number(inner_end, TRACK_EVENT_NAME_IID, name_id);
	struct span start = { inner, (size_t)(inner_end - inner) };

	uint8_t *end = put_number(outer, TRACE_PACKET_TIMESTAMP, e->time);
	end = put_number(end, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, m->sequence.id);
	if (e->stream->cpu != NO_CPU)
		end = put_number(end, TRACE_PACKET_CPU, e->stream->cpu);
	if (lost)
		end = put_number(end, TRACE_PACKET_LOST_EVENT_COUNT, *lost);
	*end = WIRE_TAG(TRACE_PACKET_TRACK_EVENT, WIRE_DELIMITED);
	end = varint_put(end + 1, start.size + m->fields.size);
	conversion_write(
		m->conversion,
		(struct span[]){ { outer, (size_t)(end - outer) }, start, span_of(&m->fields) }, 3);
	m->fields.size = 0;
}

void mapper_write(struct mapper *m, const struct ctf_event *e, uint64_t track, int type,
		  uint64_t name_id)
{
	write_packet(m, e, track, type, name_id, NULL);
}

void mapper_add_loss(struct mapper *m, struct ctf_stream *stream, uint64_t time, uint64_t events,
		     uint64_t packets)
{
	if (stream->is_kernel && stream->cpu != NO_CPU) {
		kernel_flush(m, stream->cpu);
		struct kernel_cpu *cpu = kernel_cpu(m, stream->cpu);
		cpu->knows_task = false;
		cpu->has_gap = m->conversion->options->purpose != FOR_LISTING;
		cpu->lost = events;
		if (cpu->has_gap)
			return;
	}
	if (events)
		annotate_number(&m->fields, "events", DEBUG_ANNOTATION_UINT_VALUE, events);
	if (packets)
		annotate_number(&m->fields, "packets", DEBUG_ANNOTATION_UINT_VALUE, packets);
	write_packet(m, &(struct ctf_event){ .stream = stream, .time = time }, stream->actor.track,
		     TRACK_EVENT_TYPE_INSTANT,
		     intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES, "Events lost"), &events);
}

// Of the first of two names that the context has.
static int index_in(const bt_field *context, const char *name, const char *other)
{
	for (uint64_t i = 0; i < ctf_member_count(context); i++)
		if (text_equal(ctf_member_name(context, i), name))
			return (int)i;
	return other ? index_in(context, other, NULL) : -1;
}

static void choose_role(struct mapper *m, const struct ctf_event *e, struct event_plan *plan)
{
	static const char *const own[] = { CTF_OWN_TRACK_EVENTS };
	if (e->stream->is_kernel && e->stream->cpu != NO_CPU)
		kernel_plan(m, e, plan);
	else
		user_plan(plan);
	FOR_EACH(name, own, ARRAY_SIZE(own)) {
		if (e->stream->is_own && text_equal(*name, plan->name) &&
		    ctf_member(e->payload, "track")) {
			plan->role = CTF_OWN_TRACK_EVENT;
			plan->variant = TRACK_EVENT_TYPE_SLICE_BEGIN + (int)(name - own);
		}
	}
}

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

static NO_INLINE const struct event_plan *make_plan(struct mapper *m, const struct ctf_event *e,
						    const bt_event_class *class)
{
	struct event_plan *plan = xcalloc(1, sizeof(*plan));
	map_set(&m->plans, (uintptr_t) class + (e->stream->cpu == NO_CPU), (uintptr_t)plan);
	plan->name = bt.event_class_get_name(class);
	plan->name = plan->name ? plan->name : "unnamed";
	plan->tid = index_in(e->context, "tid", e->stream->is_kernel ? NULL : "vtid");
	plan->pid = index_in(e->context, "pid", e->stream->is_kernel ? NULL : "vpid");
	plan->procname = index_in(e->context, "procname", NULL);
	choose_role(m, e, plan);
	if (stays_plain(m->conversion->options, plan))
		plan->role = CTF_PLAIN;
	if (plan->role == CTF_KERNEL_MESSAGE)
		kernel_note_left_out(m, e, plan);
	if (!plan->name_id || plan->role == CTF_PLAIN)
		plan->name_id = intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES, plan->name);
	return plan;
}

static ALWAYS_INLINE const bt_field *context_member(const struct ctf_event *e, int index)
{
	return index < 0 ? NULL
			 : bt.field_structure_borrow_member_field_by_index_const(e->context,
										 (uint64_t)index);
}

static void find_actor(struct mapper *m, struct ctf_event *e)
{
	uint64_t tid = NO_TID, pid = 0;
	if (!ctf_integer(context_member(e, e->plan->tid), &tid) && e->stream->is_kernel &&
	    e->stream->cpu != NO_CPU && kernel_cpu(m, e->stream->cpu)->knows_task)
		tid = kernel_cpu(m, e->stream->cpu)->tid;
	e->tid = tid <= INT32_MAX ? (uint32_t)tid : NO_TID;
	struct actor *actor = e->tid == NO_TID ? NULL : mapper_thread(m, tid);
	e->actor = actor ? actor : &e->stream->actor;
	if (!ctf_integer(context_member(e, e->plan->pid), &pid) || pid > INT32_MAX)
		pid = 0;
	// A stream has the process of its latest event.
	if (pid && actor && actor->pid && actor->pid != pid && (actor = mapper_new_thread(m, tid)))
		e->actor = actor;
	e->actor->pid = pid ? (uint32_t)pid : e->actor->pid;
	if (actor && !actor->name && e->plan->procname >= 0)
		actor->name = xstrdup(ctf_text(context_member(e, e->plan->procname)));
}

// Turns what our own export made of a track event back into one.
static void write_own_track_event(struct mapper *m, const struct ctf_event *e)
{
	const char *track_name = ctf_text(ctf_member(e->payload, "track"));
	const bt_field *arguments = ctf_member(e->payload, "args"),
		       *value = ctf_member(arguments, "value");
	uint64_t pid = ctf_number(e->payload, "pid", 0), number;
	bool is_counter = e->plan->variant == TRACK_EVENT_TYPE_COUNTER,
	     has_thread = e->actor->tid != NO_TID;
	if (has_thread && pid <= INT32_MAX)
		e->actor->pid = (uint32_t)pid;
	uint64_t track = mapper_track_of(m, e->actor);
	if (*track_name || is_counter)
		track = tracks_named(&m->tracks, has_thread ? track : 0, track_name, 0, is_counter);
	if (!is_counter)
		wire_string(&m->fields, TRACK_EVENT_NAME, ctf_text(ctf_member(e->payload, "name")));
	if (is_counter && ctf_integer(value, &number))
		wire_uint(&m->fields, TRACK_EVENT_COUNTER_VALUE, number);
	else if (is_counter && value &&
		 bt.field_get_class_type(value) == BT_FIELD_CLASS_TYPE_DOUBLE_PRECISION_REAL)
		wire_double(&m->fields, TRACK_EVENT_DOUBLE_COUNTER_VALUE,
			    bt.field_real_double_precision_get_value(value));
	else if (arguments && bt.field_get_class_type(arguments) == BT_FIELD_CLASS_TYPE_STRUCTURE)
		arguments_add_members(&m->interner, &m->fields, arguments);
	mapper_write(m, e, track, e->plan->variant, 0);
}

// The kernel's many events would bury a thread's own slices.
static void write_instant(struct mapper *m, const struct ctf_event *e)
{
	struct actor *actor = e->actor;
	uint64_t track = mapper_track_of(m, actor);
	if (e->stream->is_kernel && actor->tid != NO_TID) {
		if (!actor->kernel_track)
			actor->kernel_track =
				tracks_named(&m->tracks, track, "Kernel events", 0, false);
		track = actor->kernel_track;
	}
	mapper_add_arguments(m, e);
	mapper_write(m, e, track, TRACK_EVENT_TYPE_INSTANT, e->plan->name_id);
}

void mapper_add_event(struct mapper *m, struct ctf_stream *stream, const bt_event *event,
		      uint64_t time)
{
	if (m->conversion->options->purpose != FOR_PERFETTO &&
	    ++m->since_checkpoint > CHECKPOINT_EVENTS) {
		// A gap waits for the event after it, which gives it its time.
		for (uint32_t cpu = 0; cpu < m->cpu_count; cpu++)
			if (m->cpus[cpu].events.size)
				kernel_flush(m, cpu);
		uint64_t earliest = user_flush_loads(m, time - MIN(time, LOAD_WAIT_NS));
		conversion_advance(m->conversion, MIN(time, earliest));
		m->since_checkpoint = 0;
	}
	m->conversion->events++;
	struct ctf_event e = { .stream = stream,
			       .event = event,
			       .payload = bt.event_borrow_payload_field_const(event),
			       .context = bt.event_borrow_common_context_field_const(event),
			       .time = time };
	const bt_event_class *class = bt.event_borrow_class_const(event);
	e.plan = map_get_pointer(&m->plans, (uintptr_t) class + (stream->cpu == NO_CPU));
	if (UNLIKELY(!e.plan))
		e.plan = make_plan(m, &e, class);
	find_actor(m, &e);
	if (e.plan->follows)
		kernel_follow(m, &e);

	if (e.plan->role == CTF_FUNCTION_ENTRY || e.plan->role == CTF_FUNCTION_EXIT) {
		if (user_write_function(m, &e))
			return;
	} else if (e.plan->role == CTF_LIBRARY) {
		if (user_write_library(m, &e))
			return;
	} else if (e.plan->role == CTF_OWN_TRACK_EVENT) {
		write_own_track_event(m, &e);
		return;
	} else if (e.plan->role != CTF_PLAIN && kernel_write(m, &e)) {
		return;
	}
	write_instant(m, &e);
}

void mapper_finish(struct mapper *m)
{
	for (uint32_t cpu = 0; cpu < m->cpu_count; cpu++)
		kernel_flush(m, cpu);
	user_flush_loads(m, UINT64_MAX);
	FOR_EACH(actor, m->actors, m->actor_count)
		if ((*actor)->is_used && !(*actor)->is_described)
			describe(m, *actor, (*actor)->pid ? (*actor)->pid : (*actor)->tid);
	strings_sort(&m->left_out);
	AUTO_FREE char *list = strings_join(&m->left_out, ", ");
	if (m->left_out.count && m->conversion->options->purpose == FOR_PERFETTO)
		log_info("fields left out, unless their events are self-described: %s", list);
	if (m->interner.too_deep)
		conversion_damage(m->conversion,
				  "%" PRIu64 " values are left out: they are nested too deeply",
				  m->interner.too_deep);
}
