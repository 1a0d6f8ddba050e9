// Times the calls of a function, or the slices of traceferry.h that have some name.
//
// The session has the probes, and shows their slices. Their events are enabled once more in the
// trigger's instance, where a second track_mapper pairs them. Its packets go to no trace: the
// stopwatch reads the slices' beginnings and ends from them.
#include "base/cleanup.h"
#include "base/text.h"
#include "probe/header_markers.h"
#include "producer/ftrace/session_timeline.h"
#include "producer/triggers/timed_events.h"
#include "wire/reader.h"

struct slow_call {
	struct timed_events events; // first
	struct packet_sink sink;
	struct tracks tracks;
	struct track_mapper mapper;
	struct header_slices header_slices;
	struct timeline_event current; // the event that the mapper is working on
	uint32_t async_pid; // its process, if it begins a slice across threads; otherwise 0
};

static void note_event(void *context, const struct timeline_event *event)
{
	struct slow_call *state = context;
	state->current = *event;
	state->async_pid = 0;
}

static void note_async_begin(void *context, const struct timeline_event *event)
{
	struct slow_call *state = context;
	state->current = *event;
	state->async_pid = task_uuids_process_of(&state->tracks.tasks, event->tid);
}

static bool misses_end(struct span track_event)
{
	FOR_EACH_NUMBERED(annotation, track_event, TRACK_EVENT_DEBUG_ANNOTATIONS)
		if (span_equal(wire_get_bytes(annotation->bytes, DEBUG_ANNOTATION_NAME),
			       (struct span){ SLICE_MISSED_END, strlen(SLICE_MISSED_END) }))
			return true;
	return false;
}

// The track writer gives each packet in one piece.
static bool take_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	(void)count;
	struct slow_call *state =
		(struct slow_call *)((char *)sink - offsetof(struct slow_call, sink));
	struct span event = wire_get_bytes(pieces[0], TRACE_PACKET_TRACK_EVENT);
	uint64_t type = wire_get_uint(event, TRACK_EVENT_TYPE);
	uint64_t track = wire_get_uint(event, TRACK_EVENT_TRACK_UUID);
	if (type == TRACK_EVENT_TYPE_SLICE_BEGIN)
		stopwatch_begin(&state->events.stopwatch, track, &state->current,
				wire_get_bytes(event, TRACK_EVENT_NAME), state->async_pid);
	else if (type == TRACK_EVENT_TYPE_SLICE_END)
		stopwatch_end(&state->events.stopwatch, track, &state->current, !misses_end(event));
	return true;
}

static void on_loss(struct timed_events *events)
{
	slice_stacks_deinit(&((struct slow_call *)events)->mapper.open);
}

static bool read_calls(struct stopwatch *stopwatch, uint64_t until)
{
	struct slow_call *state = (struct slow_call *)stopwatch;
	tracks_begin_batch(&state->tracks);
	pointers_reset(&state->mapper.context.pointers);
	return timed_events_read(stopwatch, until);
}

static const struct stopwatch_type call_type = {
	.kind = "slow_call",
	.ended = "took",
	.unfinished = "had not ended after",
	.read = read_calls,
	.set_asleep = timed_events_set_asleep,
};

// `filter` is NULL for a function's probe.
static int add_event(struct slow_call *state, const struct probe_event *event, const char *filter,
		     struct failure *err)
{
	struct ftrace_session *session = state->events.stopwatch.trigger->session;
	AUTO_FREE char *name =
		session_probe_event_name(session, &session->main.instance->probes, event, err);
	AUTO(format_deinit) struct event_format format = { 0 };
	// The end of a scope has no name, and is found by its beginning.
	bool has_name = !strstr(event->name, "scope_end");
	if (!name ||
	    timed_events_add(&state->events, name, has_name ? filter : NULL, &format, err) < 0)
		return -EINVAL;
	bool begins_async = filter && strstr(event->name, "async_begin");
	timeline_listen(state->events.timeline, &format,
			begins_async ? note_async_begin : note_event, state);
	return filter ? header_slices_add(&state->header_slices, &format, event->origin, err)
		      : track_mapper_add(&state->mapper, &format, &event->request, err);
}

static bool is_chosen(const struct probe_event *event, const struct session_probes *probes,
		      const Pb__SlowCall *call)
{
	if (call->slice)
		return strstr(event->name, "begin") || strstr(event->name, "end");
	return event->request.kind >= MAP_TO_CALL &&
	       session_probes_is_timed(probes, call, event->origin);
}

static int add_events(struct slow_call *state, const struct trigger *trigger, struct failure *err)
{
	const Pb__SlowCall *call = trigger->rule->slow_call;
	const struct session_probes *probes = ftrace_timeline_probes(trigger->session);
	const char *why =
		probes ? session_probes_why_untimed(probes, call) : "the session has no probes";
	if (why)
		return refuse(err, "%s", why);
	const struct probe_events *events = call->slice ? &probes->marker_events : &probes->events;
	AUTO_FREE char *filter =
		call->slice ? xasprintf(HEADER_NAME " ~ \"%s\"", call->slice) : NULL;
	size_t count = 0;
	FOR_EACH(event, events->items, events->count) {
		if (!is_chosen(event, probes, call) ||
		    (state->events.timeline && !event->is_enabled))
			continue;
		count++;
		if (state->events.timeline && add_event(state, event, filter, err) < 0)
			return -EINVAL;
	}
	if (count)
		return 0;
	return call->slice ? refuse(err, "%s has no slices of traceferry.h", call->binary)
			   : refuse(err, "its entry and its return cannot both be probed");
}

static int create(struct trigger *trigger, struct failure *err)
{
	struct slow_call *state = trigger->state;
	const struct tracefs *top = &trigger->session->controller->top;
	bool is_of_program = trigger->rule->slow_call->binary;
	if (!tracefs_is_saved(top) &&
	    !file_exists(top->fd, is_of_program ? "uprobe_events" : "kprobe_events")) {
		failure_set(err, 0, "this kernel lacks CONFIG_%cPROBE_EVENTS",
			    is_of_program ? 'U' : 'K');
		return -ENODATA;
	}
	state->events.on_loss = on_loss;
	int result = timed_events_open(&state->events, &call_type, trigger, err);
	if (result < 0)
		return result;
	state->sink.write = take_packet;
	state->tracks.sink = &state->sink;
	state->tracks.tasks.has_foreign_pids = trigger->session->source->has_foreign_pids;
	state->mapper = (struct track_mapper){ .timeline = state->events.timeline,
					       .tracks = &state->tracks,
					       .layout = state->events.batch.layout,
					       .open.tracks = &state->tracks,
					       .context.pointers.policy =
						       pointer_policy_make(NULL, false) };
	state->header_slices.mapper = &state->mapper;
	result = add_events(state, trigger, err);
	return result < 0 ? result : timed_events_start(&state->events, err);
}

static void destroy(struct trigger *trigger)
{
	struct slow_call *state = trigger->state;
	timed_events_close(trigger);
	header_slices_deinit(&state->header_slices);
	track_mapper_deinit(&state->mapper);
	tracks_deinit(&state->tracks);
}

const struct trigger_type slow_call_trigger = {
	.state_size = sizeof(struct slow_call),
	.create = create,
	.catch_up = timed_events_catch_up,
	.stop = timed_events_stop,
	.destroy = destroy,
};
