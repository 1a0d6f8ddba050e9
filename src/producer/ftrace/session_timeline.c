#include "producer/ftrace/session_timeline.h"

#include <sched.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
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
	struct libraries *libraries;
	Pb__Probes *probes, *loader_probes;
	struct annotation new_tid, clone_flags;
	uint64_t pass_start, to_boot;
};

static void report(struct ftrace_session *session, const char *kind, const char *what,
		   const struct failure *why)
{
	strings_addf(&session->report.failures, "%s %.200s (%s)", kind, what, why->message);
}

static int enable(struct ftrace_session *session, const char *group, const char *name,
		  struct event_format *format, struct failure *err)
{
	struct control *control = &session->instance->control;
	int result = tracefs_load_format(&control->fs, &control->layout, group, name, format, err);
	return result < 0 ? result
			  : control_enable_event(control, group, name, &session->holds, err);
}

static int enable_tracepoint(struct ftrace_session *session, const char *pattern,
			     struct event_format *format, struct failure *err)
{
	AUTO(strings_deinit) struct strings found = { 0 };
	selection_add_pattern(&session->instance->control.fs, pattern, &found);
	if (found.count != 1)
		return refuse(err, "\"%.100s\" must name one event, and this kernel has %zu such",
			      pattern, found.count);
	char *name = found.items[0], *group = strsep(&name, "/");
	return enable(session, group, name, format, err);
}

static int enable_probe(struct ftrace_session *session, const Pb__Probe *probe, bool with_stack,
			struct event_format *format, struct failure *err)
{
	struct ftrace_controller *controller = session->controller;
	const char *event;
	int result = probe_registry_define(&controller->probes, &controller->definitions,
					   &controller->top, probe, with_stack, &event, err);
	session->has_kprobes |= result == 0 && !probe->binary;
	return result < 0 ? result : enable(session, controller->probes.group, event, format, err);
}

// The first entry, or the first return, of the probe's function.
static const Pb__Probe *find_end(const Pb__Probes *probes, const Pb__Probe *probe, bool on_return)
{
	FOR_EACH(other, probes->probe, probe->function ? probes->n_probe : 0)
		if (!(*other)->on_return == !on_return &&
		    text_equal(or_empty((*other)->function), probe->function) &&
		    text_equal(or_empty((*other)->binary), or_empty(probe->binary)))
			return *other;
	return NULL;
}

// NULL unless the probe is one end of a slice.
static const Pb__Probe *entry_of_slice(const Pb__Probes *probes, const Pb__Probe *probe)
{
	const Pb__Probe *entry = find_end(probes, probe, false),
			*end = find_end(probes, probe, true);
	return entry && end && (probe == entry || probe == end) &&
			       entry->n_argument < PROBE_MAX_ARGUMENTS &&
			       end->n_argument < PROBE_MAX_ARGUMENTS
		       ? entry
		       : NULL;
}

static void add_probe(struct ftrace_session *session, const Pb__Probe *probe)
{
	struct session_timeline *own = session->timeline;
	const Pb__Probe *entry = entry_of_slice(own->probes, probe);
	AUTO_FREE char *name = xasprintf("%s%s", probe->title, probe->on_return ? "%return" : "");
	const struct track_mapping_request request = { .kind = !entry		? MAP_TO_INSTANT
							       : probe == entry ? MAP_TO_BEGIN
										: MAP_TO_END,
						       .name = name,
						       .probe = probe,
						       .stack_field =
							       entry ? PROBE_STACK_FIELD : NULL,
						       .pair = (uintptr_t)entry,
						       .stack_is_lower = probe->stack_is_lower };
	AUTO(format_deinit) struct event_format format = { 0 };
	struct failure err;
	if (enable_probe(session, probe, entry, &format, &err) < 0 ||
	    track_mapper_add(&own->mapper, &format, &request, &err) < 0)
		report(session, "probe", name, &err);
}

static void gather_probes(struct ftrace_session *session, Pb__Probes *probes)
{
	const Pb__Options *options = session->options;
	struct failure err;
	if ((options->n_probe || options->n_resolved_probe || options->n_saved_probes) &&
	    !session->source->host->settings.allows_probes) {
		strings_add(&session->report.failures,
			    "probe definitions (they read other processes' memory, so the producer "
			    "takes them only with --allow-probes)");
		return;
	}
	FOR_EACH(probe, options->resolved_probe, options->n_resolved_probe) {
		if ((probes->n_probe == PROBES_MAX
			     ? refuse(&err, "there are more than %d", PROBES_MAX)
			     : probe_check(*probe, &err)) < 0)
			report(session, "probe", or_empty((*probe)->title), &err);
		else
			*APPEND(probes->probe, probes->n_probe) = message_clone(*probe);
	}
	AUTO(resolver_deinit) struct resolver resolver = { 0 };
	resolver_add_configured(&resolver, options, probes, &session->report.failures);
	FOR_EACH(notice, resolver.notices.items, resolver.notices.count)
		strings_addf(&session->report.failures, "a part of a probe (%s)", *notice);
}

static void add_slice(struct ftrace_session *session, const Pb__Options__Slice *slice)
{
	AUTO(format_deinit) struct event_format begin = { 0 };
	AUTO(format_deinit) struct event_format end = { 0 };
	struct failure err;
	int result = enable_tracepoint(session, or_empty(slice->begin), &begin, &err);
	if (result == 0)
		result = enable_tracepoint(session, or_empty(slice->end), &end, &err);
	struct track_mapping_request request = { .kind = MAP_TO_END,
						 .name = slice->name ? slice->name : begin.name,
						 .field = slice->key,
						 .pair = (uintptr_t)slice,
						 .nests = slice->nests };
	// The end first, so that an event that is both ends one slice and begins the next.
	if (result == 0)
		result = track_mapper_add(&session->timeline->mapper, &end, &request, &err);
	request.kind = MAP_TO_BEGIN;
	if (result < 0 || track_mapper_add(&session->timeline->mapper, &begin, &request, &err) < 0)
		report(session, "slice", or_empty(slice->begin), &err);
}

// Of the session's probes that the event names, or else of a tracepoint.
static int add_counter(struct ftrace_session *session, const Pb__Options__Counter *counter,
		       struct failure *err)
{
	struct session_timeline *own = session->timeline;
	const char *event = or_empty(counter->event);
	AUTO_FREE char *name = counter->name ? xstrdup(counter->name)
					     : xasprintf("%s.%s", event, or_empty(counter->field));
	struct track_mapping_request request = { .kind = MAP_TO_COUNTER,
						 .name = name,
						 .field = or_empty(counter->field) };
	FOR_EACH(probe, own->probes->probe, own->probes->n_probe) {
		AUTO(format_deinit) struct event_format format = { 0 };
		if (!selection_matches(event, (*probe)->group, (*probe)->event))
			continue;
		request.probe = *probe;
		if (enable_probe(session, *probe, entry_of_slice(own->probes, *probe), &format,
				 err) < 0 ||
		    track_mapper_add(&own->mapper, &format, &request, err) < 0)
			return -EINVAL;
	}
	AUTO(format_deinit) struct event_format format = { 0 };
	if (request.probe)
		return 0;
	return enable_tracepoint(session, event, &format, err) < 0
		       ? -EINVAL
		       : track_mapper_add(&own->mapper, &format, &request, err);
}

static void add_libraries(struct ftrace_session *session)
{
	struct session_timeline *own = session->timeline;
	own->libraries = libraries_create(&(struct libraries_options){
		session->controller->loop, own->timeline, &own->tracks, own->mapper.layout,
		session->config->tids_to_trace, session->config->n_tids_to_trace });
	own->loader_probes = probes_create();
	loader_add_probes(own->loader_probes, &session->report.failures);
	struct failure err;
	FOR_EACH(probe, own->loader_probes->probe, own->loader_probes->n_probe) {
		AUTO(format_deinit) struct event_format format = { 0 };
		if (enable_probe(session, *probe, false, &format, &err) < 0)
			report(session, "libraries:", (*probe)->title, &err);
		else
			libraries_hear_probe(own->libraries, *probe, &format);
	}
	AUTO(format_deinit) struct event_format format = { 0 };
	if (enable_tracepoint(session, LIBRARIES_UNMAP_EVENT, &format, &err) < 0)
		report(session, "libraries:", "unloads", &err);
	else
		libraries_hear_unmaps(own->libraries, &format);
}

// A short-lived thread is gone before /proc can be asked for its process.
static void on_new_task(void *context, const struct timeline_event *timeline_event)
{
	struct session_timeline *own = context;
	uint32_t tid = (uint32_t)annotation_value(&own->new_tid, timeline_event->record.data);
	bool is_thread =
		annotation_value(&own->clone_flags, timeline_event->record.data) & CLONE_THREAD;
	tracks_set_process(&own->tracks, tid,
			   is_thread ? tracks_process_of(&own->tracks, timeline_event->tid) : tid);
}

static void follow_new_tasks(struct ftrace_session *session)
{
	struct session_timeline *own = session->timeline;
	AUTO(format_deinit) struct event_format format = { 0 };
	struct failure err;
	if (enable(session, "task", "task_newtask", &format, &err) < 0 ||
	    !format_field(&format, "pid") || !format_field(&format, "clone_flags"))
		return;
	own->new_tid =
		annotation_of(&format, format_field(&format, "pid"), &own->mapper.layout, NULL);
	own->clone_flags = annotation_of(&format, format_field(&format, "clone_flags"),
					 &own->mapper.layout, NULL);
	timeline_listen(own->timeline, &format, on_new_task, own);
}

void ftrace_timeline_setup(struct ftrace_session *session, bool with_libraries)
{
	const Pb__Options *options = session->options;
	if (!with_libraries && !options->n_probe && !options->n_resolved_probe &&
	    !options->n_saved_probes && !options->n_slice && !options->n_counter)
		return;
	const struct control *control = &session->instance->control;
	struct session_timeline *own = session->timeline = xmalloc(sizeof(*own));
	*own = (struct session_timeline){ .timeline = timeline_create(&control->layout),
					  .tracks = { .sink = session->source->sink,
						      .has_foreign_pids =
							      session->source->has_foreign_pids },
					  .probes = probes_create() };
	own->mapper = (struct track_mapper){ .timeline = own->timeline,
					     .tracks = &own->tracks,
					     .layout = control->layout };
	track_mapper_init(&own->mapper, options->keep_pointers);
	if (options->n_slice)
		tracefs_load_strings(&control->fs, &own->mapper.context.strings);
	follow_new_tasks(session);

	gather_probes(session, own->probes);
	FOR_EACH(probe, own->probes->probe, own->probes->n_probe)
		add_probe(session, *probe);
	FOR_EACH(slice, options->slice, options->n_slice)
		add_slice(session, *slice);
	struct failure err;
	FOR_EACH(counter, options->counter, options->n_counter)
		if (add_counter(session, *counter, &err) < 0)
			report(session, "counter", or_empty((*counter)->event), &err);
	if (with_libraries && session->source->has_foreign_pids)
		strings_add(&session->report.failures,
			    "libraries (inside a pid namespace, loads cannot be tied to threads)");
	else if (with_libraries)
		add_libraries(session);
	memory_release(); // of the symbols and DWARF
}

void ftrace_timeline_start(struct ftrace_session *session)
{
	struct failure err;
	if (session->timeline && session->timeline->libraries &&
	    libraries_start(session->timeline->libraries, &err) < 0)
		report(session, "libraries:", "loads", &err);
}

void ftrace_timeline_begin_pass(struct ftrace_session *session)
{
	struct session_timeline *own = session->timeline;
	if (!own)
		return;
	// Another clock is placed once, since a shifting offset could put a return before its
	// entry.
	if (!own->pass_start) {
		struct pass_clock clock = control_read_clock(&session->instance->control);
		own->to_boot = clock.boot_time - clock.ftrace_time;
	}
	own->pass_start = clock_boot_ns();
}

void ftrace_timeline_add_pages(struct ftrace_session *session, uint32_t cpu,
			       const struct page_batch *batch)
{
	struct session_timeline *own = session->timeline;
	FOR_EACH(page, batch->pages, own ? batch->count : 0)
		timeline_add_page(own->timeline, cpu, page->iov_base, own->to_boot,
				  !batch->caught_up);
}

void ftrace_timeline_end_pass(struct ftrace_session *session, bool is_last)
{
	struct session_timeline *own = session->timeline;
	if (!own)
		return;
	if (own->libraries)
		libraries_drain(own->libraries);
	tracks_begin_batch(&own->tracks);
	timeline_run(own->timeline, is_last ? UINT64_MAX : own->pass_start);
	if (is_last && own->libraries)
		libraries_finish(own->libraries);
	if (own->tracks.threads.count)
		source_share_metadata(session->source, &own->tracks.threads);
}

void ftrace_timeline_add_stats(const struct ftrace_session *session, struct ftrace_stats *stats)
{
	const struct session_timeline *own = session->timeline;
	if (!own || !stats->cpu_count)
		return;
	stats->unpaired_slices = own->mapper.unpaired;
	stats->cpus[0].dropped_by_producer += own->tracks.dropped;
	stats->cpus[0].dropped_events +=
		own->tracks.dropped + (own->libraries ? libraries_lost(own->libraries) : 0);
}

void ftrace_timeline_destroy(struct ftrace_session *session)
{
	AUTO_FREE struct session_timeline *own = TAKE_PTR(session->timeline);
	if (!own)
		return;
	if (own->mapper.unpaired || own->tracks.dropped)
		log_warning("%llu slices lacked their beginning or end, and %llu events of the "
			    "timeline could not be passed on",
			    (unsigned long long)own->mapper.unpaired,
			    (unsigned long long)own->tracks.dropped);
	libraries_destroy(own->libraries);
	track_mapper_deinit(&own->mapper);
	timeline_destroy(own->timeline);
	tracks_deinit(&own->tracks);
	message_free(own->probes);
	message_free(own->loader_probes);
}
