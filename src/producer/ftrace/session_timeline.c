#include "producer/ftrace/session_timeline.h"

#include <sched.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "config/trace_config.h"
#include "ftrace/control/selection.h"
#include "probe/loader.h"
#include "timeline/libraries.h"
#include "timeline/track_mapping.h"
#include "version.h"
#include "wire/message.h"

struct session_timeline {
	struct timeline *timeline;
	struct tracks tracks;
	struct track_mapper mapper;
	struct libraries *libraries; // NULL unless library loads are recorded
	struct session_probes probes;
	Pb__Probes *loader_probes;		// those on the dynamic loader, for `libraries`
	struct annotation new_tid, clone_flags; // the fields of task_newtask
	uint64_t pass_start; // of the latest read pass, on the boot clock; 0 before the first
	uint64_t to_boot;    // added to a time on the instance's clock, gives the boot clock's
};

static struct session_timeline *timeline_of(const struct ftrace_session *session)
{
	return HAS_PROBES ? session->timeline : NULL;
}

// Loads the event's format into *format, which the caller frees.
static int enable_tracepoint(struct ftrace_session *session, const char *pattern,
			     struct event_format *format, struct failure *err)
{
	AUTO(strings_deinit) struct strings found = { 0 };
	selection_add_pattern(&session->main.instance->control.fs, pattern, &found);
	if (found.count != 1)
		return refuse(err,
			      "\"%.100s\" must name a probe of the session or one event, and this "
			      "kernel has %zu such",
			      pattern, found.count);
	char *name = found.items[0];
	const char *group = strsep(&name, "/");
	return session_enable_event(session, group, name, format, err);
}

// Maps each of the session's probes that the pattern names. If there is none, it names a
// tracepoint.
static int map_events(struct ftrace_session *session, const char *pattern,
		      struct track_mapping_request request, struct failure *err)
{
	struct session_timeline *state = session->timeline;
	int count =
		session_probes_map(&state->probes, session, &state->mapper, pattern, request, err);
	if (count)
		return MIN(count, 0);
	AUTO(format_deinit) struct event_format format = { 0 };
	int result = enable_tracepoint(session, pattern, &format, err);
	return result < 0 ? result : track_mapper_add(&state->mapper, &format, &request, err);
}

static int add_slice(struct ftrace_session *session, const Pb__Options__Slice *slice,
		     struct failure *err)
{
	// By default it is named after its first event, without the group of a tracepoint.
	const char *begin = or_empty(slice->begin), *name = slice->name ? slice->name : begin;
	AUTO(strings_deinit) struct strings found = { 0 };
	if (!slice->name &&
	    selection_add_pattern(&session->main.instance->control.fs, begin, &found))
		name = strchr(found.items[0], '/') + 1;
	// The end is added first: if one event is both, it must end a slice before it begins the
	// next.
	struct track_mapping_request request = { .kind = MAP_TO_END,
						 .name = name,
						 .field = slice->key,
						 .pair = (uintptr_t)slice,
						 .nests = slice->nests };
	int result = map_events(session, or_empty(slice->end), request, err);
	request.kind = MAP_TO_BEGIN;
	return result < 0 ? result : map_events(session, begin, request, err);
}

static int add_counter(struct ftrace_session *session, const Pb__Options__Counter *counter,
		       struct failure *err)
{
	const char *event = or_empty(counter->event), *field = or_empty(counter->field);
	AUTO_FREE char *name =
		counter->name ? xstrdup(counter->name) : xasprintf("%s.%s", event, field);
	return map_events(session, event,
			  (struct track_mapping_request){
				  .kind = MAP_TO_COUNTER, .name = name, .field = field },
			  err);
}

static void add_libraries(struct ftrace_session *session)
{
	struct session_timeline *state = session->timeline;
	if (session->source->has_foreign_pids) {
		outcomes_add(&session->source->outcomes, OUTCOME_LIBRARIES, OUTCOME_FAILED, "loads",
			     "inside a pid namespace, they cannot be tied to threads");
		return;
	}
	if (session->controller->is_trial)
		return;
	state->libraries = libraries_create(&(struct libraries_options){
		.loop = session->controller->loop,
		.timeline = state->timeline,
		.tracks = &state->tracks,
		.layout = state->mapper.layout,
		.tids = session->config->tids_to_trace,
		.tid_count = session->config->n_tids_to_trace,
	});
	state->loader_probes = probes_create();
	AUTO(outcomes_deinit) struct outcomes outcomes = { 0 };
	session_begin_resolving(session);
	loader_add_probes(state->loader_probes, &outcomes);
	session_end_resolving(session);
	outcomes_add_all(&session->source->outcomes, &outcomes);
	struct failure err;
	FOR_EACH(probe, state->loader_probes->probe, state->loader_probes->n_probe) {
		AUTO(format_deinit) struct event_format format = { 0 };
		Pb__Probes sites = PB__PROBES__INIT;
		sites.probe = probe;
		sites.n_probe = 1;
		if (session_enable_probe(session, &sites, &format, &err) < 0)
			ftrace_session_fail(session, OUTCOME_LIBRARIES, (*probe)->title, &err);
		else
			libraries_listen_to_probe(state->libraries, *probe, &format);
	}
	AUTO(format_deinit) struct event_format format = { 0 };
	if (enable_tracepoint(session, LIBRARIES_UNMAP_EVENT, &format, &err) < 0)
		ftrace_session_fail(session, OUTCOME_LIBRARIES, "unloads", &err);
	else
		libraries_listen_to_unmaps(state->libraries, &format);
}

// Learns a new thread's process from the event, since a short-lived thread is gone before /proc can
// be asked.
static void on_new_task(void *context, const struct timeline_event *event)
{
	struct session_timeline *state = context;
	uint32_t tid = (uint32_t)annotation_value(&state->new_tid, event->record.data);
	bool is_thread = annotation_value(&state->clone_flags, event->record.data) & CLONE_THREAD;
	uint32_t pid = is_thread ? task_uuids_process_of(&state->tracks.tasks, event->tid) : tid;
	tracks_set_process(&state->tracks, tid, pid);
	if (!is_thread)
		task_uuids_set_start(&state->tracks.tasks, pid, event->time);
}

// Without this event only short-lived threads are affected, so a failure is not reported.
static void follow_new_tasks(struct ftrace_session *session)
{
	struct session_timeline *state = session->timeline;
	AUTO(format_deinit) struct event_format format = { 0 };
	struct failure err;
	if (session_enable_event(session, "task", "task_newtask", &format, &err) < 0)
		return;
	const struct field_format *pid = format_field(&format, "pid");
	const struct field_format *clone_flags = format_field(&format, "clone_flags");
	if (!pid || !clone_flags)
		return;
	state->new_tid = annotation_of(&format, pid, &state->mapper.layout, NULL);
	state->clone_flags = annotation_of(&format, clone_flags, &state->mapper.layout, NULL);
	timeline_listen(state->timeline, &format, on_new_task, state);
}

bool ftrace_timeline_is_wanted(const struct ftrace_session *session)
{
	const Pb__Options *options = session->options;
	return options->libraries || session_probes_are_wanted(options) || options->n_slice ||
	       options->n_counter;
}

void ftrace_timeline_setup(struct ftrace_session *session)
{
	const Pb__Options *options = session->options;
	if (!ftrace_timeline_is_wanted(session))
		return;
	const struct control *control = &session->main.instance->control;
	if (!HAS_PROBES) {
		outcomes_add(&session->source->outcomes, OUTCOME_PROBE, OUTCOME_FAILED,
			     "probes, markers, slices, plots and library loads", PROBES_ARE_ABSENT);
		return;
	}
	if (control->clock.id == FTRACE_CLOCK_UNKNOWN) {
		outcomes_add(&session->source->outcomes, OUTCOME_SETTING, OUTCOME_FAILED,
			     "probes, slices and counters", "the buffer's clock gives no times");
		return;
	}
	struct session_timeline *state = xmalloc(sizeof(*state));
	*state = (struct session_timeline){
		.timeline = timeline_create(&control->layout),
		.tracks.sink = session->source->sink,
		.tracks.tasks.has_foreign_pids = session->source->has_foreign_pids,
	};
	session->timeline = state;
	state->mapper = (struct track_mapper){ .timeline = state->timeline,
					       .tracks = &state->tracks,
					       .layout = control->layout,
					       .open.tracks = &state->tracks,
					       .context.pointers.policy = session->pointers };
	if (options->n_slice)
		tracefs_load_strings(&control->fs, &state->mapper.context.strings);
	follow_new_tasks(session);

	session_probes_setup(&state->probes, session, &state->mapper);
	struct failure err;
	FOR_EACH(slice, options->slice, options->n_slice)
		if (add_slice(session, *slice, &err) < 0)
			ftrace_session_fail(session, OUTCOME_SLICE, or_empty((*slice)->begin),
					    &err);
	FOR_EACH(counter, options->counter, options->n_counter)
		if (add_counter(session, *counter, &err) < 0)
			ftrace_session_fail(session, OUTCOME_COUNTER, or_empty((*counter)->event),
					    &err);
	if (options->libraries)
		add_libraries(session);
	memory_release(); // the loader's probes have needed symbols, which are now freed
}

void ftrace_timeline_start(struct ftrace_session *session)
{
	struct session_timeline *state = timeline_of(session);
	if (!state)
		return;
	task_uuids_learn_starts(&state->tracks.tasks);
	struct failure err;
	if (state->libraries && libraries_start(state->libraries, &err) < 0)
		ftrace_session_fail(session, OUTCOME_LIBRARIES, "loads", &err);
}

void ftrace_timeline_begin_pass(struct ftrace_session *session)
{
	struct session_timeline *state = timeline_of(session);
	if (!state)
		return;
	// The offset between the clocks is measured only once. If it changed from pass to pass, a
	// return could be placed before its entry.
	if (!state->pass_start)
		state->to_boot = ftrace_instance_to_boot(session->main.instance);
	state->pass_start = session->main.instance->pass_until;
}

void ftrace_timeline_add_page(struct ftrace_session *session, uint32_t cpu, const uint8_t *page,
			      bool is_behind)
{
	struct session_timeline *state = timeline_of(session);
	if (state)
		timeline_add_page(state->timeline, cpu, page, state->to_boot, is_behind);
}

void ftrace_timeline_end_pass(struct ftrace_session *session, bool is_last)
{
	struct session_timeline *state = timeline_of(session);
	if (!state)
		return;
	if (state->libraries)
		libraries_drain(state->libraries);
	tracks_begin_batch(&state->tracks);
	timeline_run(state->timeline, is_last ? UINT64_MAX : state->pass_start);
	if (is_last && state->libraries)
		libraries_finish(state->libraries);
	FOR_EACH(thread, state->tracks.threads.items, state->tracks.threads.count)
		ftrace_metadata_add_task(&session->metadata, (uint32_t)thread->id);
	pointers_reset(&state->mapper.context.pointers);
}

void ftrace_timeline_skip_until(struct ftrace_session *session, uint64_t time)
{
	struct session_timeline *state = timeline_of(session);
	if (!state)
		return;
	timeline_skip_until(state->timeline, time);
	slice_stacks_deinit(&state->mapper.open);
	task_uuids_forget(&state->tracks.tasks);
}

void ftrace_timeline_add_stats(const struct ftrace_session *session, struct ftrace_stats *stats)
{
	const struct session_timeline *state = timeline_of(session);
	if (!state || !stats->cpu_count)
		return;
	stats->unpaired_slices = state->mapper.open.unpaired;
	stats->cpus[0].dropped_by_producer += state->tracks.dropped;
	stats->cpus[0].dropped_events += state->tracks.dropped;
}

const struct session_probes *ftrace_timeline_probes(const struct ftrace_session *session)
{
	return timeline_of(session) ? &session->timeline->probes : NULL;
}

void ftrace_timeline_find_probes(struct source *source, const char *pattern, struct strings *events)
{
	struct ftrace_session *session = source->state;
	if (!timeline_of(session))
		return;
	struct failure err;
	job_lock_take(&session->controller->lock);
	if (session_probes_find(&session->timeline->probes, session,
				&session->main.instance->sampled_probes, pattern, events, &err) < 0)
		ftrace_session_fail(session, OUTCOME_PROBE, pattern, &err);
	job_lock_release(&session->controller->lock);
}

void ftrace_timeline_count(const struct ftrace_session *session, struct checkpoint *checkpoint)
{
	const struct session_timeline *state = timeline_of(session);
	if (!state)
		return;
	struct loss_count *by = checkpoint->losses.by;
	checkpoint->passed_on.events += state->tracks.written;
	by[LOSS_SHARED_MEMORY].items.events += state->tracks.dropped;
	by[LOSS_MISSED_PROBE].items.events += state->mapper.skipped_returns;
	if (state->libraries)
		by[LOSS_PERF_RING] = libraries_lost(state->libraries);
}

void ftrace_timeline_stop(struct ftrace_session *session)
{
	struct session_timeline *state = timeline_of(session);
	if (!state)
		return;
	ftrace_timeline_end_pass(session, true);
	if (state->mapper.open.unpaired)
		log_warning(
			"%s had only a beginning or an end; a slice may straddle the start, or be "
			"left by a long jump",
			units_of(state->mapper.open.unpaired, "slice").text);
}

void ftrace_timeline_destroy(struct ftrace_session *session)
{
	AUTO_FREE struct session_timeline *state = timeline_of(session);
	if (!state)
		return;
	session->timeline = NULL;
	libraries_destroy(state->libraries);
	track_mapper_deinit(&state->mapper);
	timeline_destroy(state->timeline);
	tracks_deinit(&state->tracks);
	session_probes_deinit(&state->probes);
	message_free(state->loader_probes);
}
