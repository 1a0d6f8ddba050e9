#include "producer/ftrace/session_timeline.h"

#include <sched.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "config/trace_config.h"
#include "ftrace/control/selection.h"
#include "probe/install.h"
#include "probe/loader.h"
#include "probe/resolve.h"
#include "timeline/libraries.h"
#include "timeline/track_mapping.h"
#include "wire/message.h"

struct session_timeline {
	struct timeline *timeline;
	struct tracks tracks;
	struct track_mapper mapper;
	struct libraries *libraries;		// NULL unless library loads are recorded
	Pb__Probes *probes;			// those that the options define
	Pb__Probes *loader_probes;		// those on the dynamic loader, for `libraries`
	struct annotation new_tid, clone_flags; // the fields of task_newtask
	uint64_t pass_start; // of the latest read pass, on the boot clock; 0 before the first
	uint64_t to_boot;    // added to a time on the instance's clock, gives the boot clock's
};

// This and the next two functions load the event's format into *format, which the caller frees.
static int enable_event(struct ftrace_session *session, const char *group, const char *name,
			struct event_format *format, struct failure *err)
{
	struct control *control = &session->main.instance->control;
	int result = tracefs_load_format(&control->fs, &control->layout, group, name, format, err);
	if (result < 0)
		return result;
	return control_enable_event(control, group, name, &session->holds, err);
}

static int enable_tracepoint(struct ftrace_session *session, const char *pattern,
			     struct event_format *format, struct failure *err)
{
	AUTO(strings_deinit) struct strings found = { 0 };
	selection_add_pattern(&session->main.instance->control.fs, pattern, &found);
	if (found.count != 1)
		return refuse(err, "\"%.100s\" must name one event, and this kernel has %zu such",
			      pattern, found.count);
	char *name = found.items[0];
	const char *group = strsep(&name, "/");
	return enable_event(session, group, name, format, err);
}

static int enable_probe(struct ftrace_session *session, const Pb__Probe *probe, bool with_stack,
			struct event_format *format, struct failure *err)
{
	struct ftrace_instance *instance = session->main.instance;
	job_lock_yield(&session->controller->lock);
	if (worker_is_cancelled())
		return fail(err, ECANCELED, "the session has ended");
	const char *event;
	int result =
		probe_registry_define(&instance->probes, &instance->definitions,
				      &session->controller->top, probe, with_stack, &event, err);
	if (result < 0)
		return result;
	if (!probe->binary)
		strings_add(&session->kprobes, event);
	return enable_event(session, instance->probes.group, event, format, err);
}

// The first probe on the entry, or on the return, of the same function as `probe`. NULL if there is
// none.
static const Pb__Probe *find_on_same_function(const Pb__Probes *probes, const Pb__Probe *probe,
					      bool on_return)
{
	FOR_EACH(other, probes->probe, probes->n_probe)
		if ((bool)(*other)->on_return == on_return &&
		    text_equal(or_empty((*other)->function), probe->function) &&
		    text_equal(or_empty((*other)->binary), or_empty(probe->binary)))
			return *other;
	return NULL;
}

// A function's first entry probe and first return probe form a slice. If `probe` is one of those
// two, returns the entry probe, and otherwise NULL.
static const Pb__Probe *entry_of_slice(const Pb__Probes *probes, const Pb__Probe *probe)
{
	if (!probe->function)
		return NULL;
	const Pb__Probe *entry = find_on_same_function(probes, probe, false);
	const Pb__Probe *end = find_on_same_function(probes, probe, true);
	if (!entry || !end || (probe != entry && probe != end))
		return NULL;
	// Both need room for one more argument: the stack pointer, which pairs a call with its
	// return.
	if (entry->n_argument >= PROBE_MAX_ARGUMENTS || end->n_argument >= PROBE_MAX_ARGUMENTS)
		return NULL;
	return entry;
}

static void add_probe(struct ftrace_session *session, const Pb__Probe *probe)
{
	struct session_timeline *state = session->timeline;
	const Pb__Probe *entry = entry_of_slice(state->probes, probe);
	AUTO_FREE char *name = xasprintf("%s%s", probe->title, probe->on_return ? "%return" : "");
	struct track_mapping_request request = {
		.kind = MAP_TO_INSTANT,
		.name = name,
		.probe = probe,
		.stack_is_lower = probe->stack_is_lower,
	};
	if (entry) {
		request.kind = probe == entry ? MAP_TO_BEGIN : MAP_TO_END;
		request.stack_field = PROBE_STACK_FIELD;
		request.pair = (uintptr_t)entry;
	}
	AUTO(format_deinit) struct event_format format = { 0 };
	struct failure err;
	if (enable_probe(session, probe, entry != NULL, &format, &err) < 0 ||
	    track_mapper_add(&state->mapper, &format, &request, &err) < 0)
		ftrace_session_fail(session, OUTCOME_PROBE, name, &err);
}

static bool defines_probes(const Pb__Options *options)
{
	return options->n_probe || options->n_resolved_probe || options->n_saved_probes;
}

// Resolving reads whole binaries, and changes nothing in the kernel. So the loop and other
// sessions' setups go on between these two calls, and only one job at a time uses libdw.
static struct job_lock resolver_lock = JOB_LOCK_INIT;

static void begin_resolving(const struct ftrace_session *session)
{
	job_lock_release(&session->controller->lock);
	job_lock_take(&resolver_lock);
	worker_begin_wait();
}

static void end_resolving(const struct ftrace_session *session, const struct outcomes *found)
{
	worker_end_wait();
	job_lock_release(&resolver_lock);
	job_lock_take(&session->controller->lock);
	outcomes_add_all(&session->source->outcomes, found);
}

// Adds the probes that the consumer has already resolved, and then resolves the other definitions.
static void gather_probes(struct ftrace_session *session, Pb__Probes *probes)
{
	const Pb__Options *options = session->options;
	struct failure err;
	if (defines_probes(options) && !session->source->host->settings.allows_probes) {
		outcomes_add(&session->source->outcomes, OUTCOME_PROBE, OUTCOME_FAILED,
			     "definitions",
			     "they read other processes' memory, so the producer takes them only "
			     "with --allow-probes");
		return;
	}
	FOR_EACH(probe, options->resolved_probe, options->n_resolved_probe) {
		int result;
		if (probes->n_probe == PROBES_MAX)
			result = refuse(&err, "there are more than %d", PROBES_MAX);
		else
			result = probe_check(*probe, &err);
		if (result < 0)
			ftrace_session_fail(session, OUTCOME_PROBE, or_empty((*probe)->title),
					    &err);
		else
			*APPEND(probes->probe, probes->n_probe) = message_clone(*probe);
	}
	AUTO(resolver_deinit) struct resolver resolver = { 0 };
	AUTO(outcomes_deinit) struct outcomes outcomes = { 0 };
	begin_resolving(session);
	resolver_add_configured(&resolver, options, probes, &outcomes);
	end_resolving(session, &outcomes);
	FOR_EACH(notice, resolver.notices.items, resolver.notices.count)
		ftrace_session_ignore(session, "a part of a probe", *notice);
}

static int add_slice(struct ftrace_session *session, const Pb__Options__Slice *slice,
		     struct failure *err)
{
	AUTO(format_deinit) struct event_format begin = { 0 };
	AUTO(format_deinit) struct event_format end = { 0 };
	int result = enable_tracepoint(session, or_empty(slice->begin), &begin, err);
	if (result == 0)
		result = enable_tracepoint(session, or_empty(slice->end), &end, err);
	if (result < 0)
		return result;
	// The end is added first, so that an event that is both ends one slice and begins the next.
	struct track_mapping_request request = {
		.kind = MAP_TO_END,
		.name = slice->name ? slice->name : begin.name,
		.field = slice->key,
		.pair = (uintptr_t)slice,
		.nests = slice->nests,
	};
	result = track_mapper_add(&session->timeline->mapper, &end, &request, err);
	if (result < 0)
		return result;
	request.kind = MAP_TO_BEGIN;
	return track_mapper_add(&session->timeline->mapper, &begin, &request, err);
}

static bool has_argument(const Pb__Probe *probe, const char *name)
{
	FOR_EACH(argument, probe->argument, probe->n_argument)
		if (text_equal(or_empty((*argument)->name), name))
			return true;
	return false;
}

// The counter follows each of the session's probes that its `event` matches. If there is none,
// `event` names a tracepoint.
static int add_counter(struct ftrace_session *session, const Pb__Options__Counter *counter,
		       struct failure *err)
{
	struct session_timeline *state = session->timeline;
	const char *event = or_empty(counter->event);
	AUTO_FREE char *name = counter->name ? xstrdup(counter->name)
					     : xasprintf("%s.%s", event, or_empty(counter->field));
	struct track_mapping_request request = { .kind = MAP_TO_COUNTER,
						 .name = name,
						 .field = or_empty(counter->field) };
	FOR_EACH(probe, state->probes->probe, state->probes->n_probe) {
		AUTO(format_deinit) struct event_format format = { 0 };
		if (!selection_matches(event, (*probe)->group, (*probe)->event))
			continue;
		request.probe = *probe;
		if (session->controller->is_trial) {
			if (!has_argument(*probe, request.field))
				return refuse(err, "%s has no argument \"%.100s\"", (*probe)->title,
					      request.field);
			continue;
		}
		bool with_stack = entry_of_slice(state->probes, *probe) != NULL;
		if (enable_probe(session, *probe, with_stack, &format, err) < 0 ||
		    track_mapper_add(&state->mapper, &format, &request, err) < 0)
			return -EINVAL;
	}
	if (request.probe)
		return 0;

	AUTO(format_deinit) struct event_format format = { 0 };
	if (enable_tracepoint(session, event, &format, err) < 0)
		return -EINVAL;
	return track_mapper_add(&state->mapper, &format, &request, err);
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
	begin_resolving(session);
	loader_add_probes(state->loader_probes, &outcomes);
	end_resolving(session, &outcomes);
	struct failure err;
	FOR_EACH(probe, state->loader_probes->probe, state->loader_probes->n_probe) {
		AUTO(format_deinit) struct event_format format = { 0 };
		if (enable_probe(session, *probe, false, &format, &err) < 0)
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
	uint32_t pid = is_thread ? tracks_process_of(&state->tracks, event->tid) : tid;
	tracks_set_process(&state->tracks, tid, pid);
	if (!is_thread)
		tracks_set_start(&state->tracks, pid, event->time);
}

// Without this event only short-lived threads are affected, so a failure is not reported.
static void follow_new_tasks(struct ftrace_session *session)
{
	struct session_timeline *state = session->timeline;
	AUTO(format_deinit) struct event_format format = { 0 };
	struct failure err;
	if (enable_event(session, "task", "task_newtask", &format, &err) < 0)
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
	return options->libraries || defines_probes(options) || options->n_slice ||
	       options->n_counter;
}

void ftrace_timeline_setup(struct ftrace_session *session)
{
	const Pb__Options *options = session->options;
	if (!ftrace_timeline_is_wanted(session))
		return;
	const struct control *control = &session->main.instance->control;
	if (control->clock.id == FTRACE_CLOCK_UNKNOWN) {
		outcomes_add(&session->source->outcomes, OUTCOME_SETTING, OUTCOME_FAILED,
			     "probes, slices and counters", "the buffer's clock gives no times");
		return;
	}
	struct session_timeline *state = xmalloc(sizeof(*state));
	*state = (struct session_timeline){
		.timeline = timeline_create(&control->layout),
		.tracks.sink = session->source->sink,
		.tracks.has_foreign_pids = session->source->has_foreign_pids,
		.probes = probes_create(),
	};
	session->timeline = state;
	state->mapper = (struct track_mapper){ .timeline = state->timeline,
					       .tracks = &state->tracks,
					       .layout = control->layout,
					       .context.pointers.policy = session->pointers };
	if (options->n_slice)
		tracefs_load_strings(&control->fs, &state->mapper.context.strings);
	follow_new_tasks(session);

	gather_probes(session, state->probes);
	FOR_EACH(probe, state->probes->probe, state->probes->n_probe)
		if (!session->controller->is_trial)
			add_probe(session, *probe);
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
	memory_release(); // resolving the probes has read symbols and DWARF, which are now freed
}

void ftrace_timeline_start(struct ftrace_session *session)
{
	struct failure err;
	if (session->timeline)
		tracks_learn_starts(&session->timeline->tracks);
	if (session->timeline && session->timeline->libraries &&
	    libraries_start(session->timeline->libraries, &err) < 0)
		ftrace_session_fail(session, OUTCOME_LIBRARIES, "loads", &err);
}

void ftrace_timeline_begin_pass(struct ftrace_session *session)
{
	struct session_timeline *state = session->timeline;
	if (!state)
		return;
	// The offset between the clocks is measured only once. If it changed from pass to pass, a
	// return could be placed before its entry.
	if (!state->pass_start)
		state->to_boot = ftrace_instance_to_boot(session->main.instance);
	state->pass_start = clock_boot_ns();
}

void ftrace_timeline_add_page(struct ftrace_session *session, uint32_t cpu, const uint8_t *page,
			      bool is_behind)
{
	struct session_timeline *state = session->timeline;
	timeline_add_page(state->timeline, cpu, page, state->to_boot, is_behind);
}

void ftrace_timeline_end_pass(struct ftrace_session *session, bool is_last)
{
	struct session_timeline *state = session->timeline;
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

void ftrace_timeline_add_stats(const struct ftrace_session *session, struct ftrace_stats *stats)
{
	const struct session_timeline *state = session->timeline;
	if (!state || !stats->cpu_count)
		return;
	stats->unpaired_slices = state->mapper.unpaired;
	stats->cpus[0].dropped_by_producer += state->tracks.dropped;
	stats->cpus[0].dropped_events += state->tracks.dropped;
}

void ftrace_timeline_count(const struct ftrace_session *session, struct checkpoint *checkpoint)
{
	const struct session_timeline *state = session->timeline;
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
	struct session_timeline *state = session->timeline;
	if (!state)
		return;
	ftrace_timeline_end_pass(session, true);
	if (state->mapper.unpaired)
		log_warning(
			"%s had only a beginning or an end; a slice may straddle the start, or be "
			"left by a long jump",
			units_of(state->mapper.unpaired, "slice").text);
}

void ftrace_timeline_destroy(struct ftrace_session *session)
{
	AUTO_FREE struct session_timeline *state = TAKE_PTR(session->timeline);
	if (!state)
		return;
	libraries_destroy(state->libraries);
	track_mapper_deinit(&state->mapper);
	timeline_destroy(state->timeline);
	tracks_deinit(&state->tracks);
	message_free(state->probes);
	message_free(state->loader_probes);
}
