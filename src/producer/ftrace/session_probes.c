#include "producer/ftrace/session_probes.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "ftrace/control/selection.h"
#include "probe/isolated.h"
#include "probe/registry.h"
#include "wire/message.h"

struct timed_functions {
	const Pb__SlowCall *call;
	Pb__Probes *probes;
	struct strings failures;
};

int session_enable_event(struct ftrace_session *session, const char *group, const char *name,
			 struct event_format *format, struct failure *err)
{
	struct control *control = &session->main.instance->control;
	int result = tracefs_load_format(&control->fs, &control->layout, group, name, format, err);
	if (result < 0)
		return result;
	return control_enable_event(control, group, name, &session->holds, err);
}

int session_enable_probe(struct ftrace_session *session, const Pb__Probes *sites,
			 struct event_format *format, struct failure *err)
{
	struct ftrace_instance *instance = session->main.instance;
	job_lock_yield(&session->controller->lock);
	if (worker_is_cancelled())
		return fail(err, ECANCELED, "the session has ended");
	const char *event;
	int result = probe_registry_define(&instance->probes, &instance->definitions,
					   &session->controller->top, sites, &event, err);
	if (result < 0)
		return result;
	if (!sites->probe[0]->binary)
		strings_add(&session->kprobes, event);
	return session_enable_event(session, instance->probes.group, event, format, err);
}

void session_begin_resolving(const struct ftrace_session *session)
{
	job_lock_release(&session->controller->lock);
	worker_begin_wait();
}

void session_end_resolving(const struct ftrace_session *session)
{
	worker_end_wait();
	job_lock_take(&session->controller->lock);
}

bool session_probes_are_wanted(const Pb__Options *options)
{
	FOR_EACH(rule, options->trigger, options->n_trigger)
		if ((*rule)->slow_call && !trigger_rule_needs_markers(*rule))
			return true;
	return options_define_probes(options) || options->n_markers;
}

static bool has_probe_on_function(const Pb__Probes *probes, const Pb__Probe *probe, bool on_return)
{
	if (!probe->function)
		return false;
	FOR_EACH(other, probes->probe, probes->n_probe)
		if ((bool)(*other)->on_return == on_return &&
		    text_equal(or_empty((*other)->function), probe->function) &&
		    text_equal(or_empty((*other)->binary), or_empty(probe->binary)))
			return true;
	return false;
}

// Adds an entry probe and a return probe for each function of the slow_call, unless the session has
// them. They fetch no arguments, but a probe at a wrong address can corrupt any user's program.
static void resolve_slow_call(struct session_probes *probes, const Pb__SlowCall *call,
			      bool is_allowed)
{
	struct timed_functions *timed = APPEND(probes->timed, probes->timed_count);
	*timed = (struct timed_functions){ call, probes_create(), { 0 } };
	if (!is_allowed) {
		strings_add(&timed->failures, "it places probes, which take --allow-probes");
		return;
	}
	AUTO_FREE char *end = xasprintf("%s%%return", call->function);
	const struct probe_request requests[] = {
		{ .target.binary = call->binary, .text = call->function },
		{ .target.binary = call->binary, .text = end },
	};
	AUTO(strings_deinit) struct strings notices = { 0 };
	isolated_resolve(requests, ARRAY_SIZE(requests),
			 (struct resolved){ timed->probes, &notices, &timed->failures });
	FOR_EACH(probe, timed->probes->probe, timed->probes->n_probe)
		if ((*probe)->n_argument)
			strings_add(&timed->failures,
				    "slow_call takes only the name of a function");
	if (probes->defined->n_probe + timed->probes->n_probe > PROBES_MAX)
		strings_addf(&timed->failures, "there are more than %d probes", PROBES_MAX);
	if (timed->failures.count)
		return;
	FOR_EACH(probe, timed->probes->probe, timed->probes->n_probe)
		if ((*probe)->function &&
		    !has_probe_on_function(probes->defined, *probe, (*probe)->on_return))
			probes_add_copy(probes->defined, *probe);
}

// The probes that the consumer has already resolved.
static void add_resolved(struct ftrace_session *session, Pb__Probes *probes)
{
	const Pb__Options *options = session->options;
	struct failure err;
	FOR_EACH(probe, options->resolved_probe, options->n_resolved_probe) {
		int result = probes->n_probe == PROBES_MAX
				     ? refuse(&err, "there are more than %d", PROBES_MAX)
				     : probe_check(*probe, &err);
		if (result < 0)
			ftrace_session_fail(session, OUTCOME_PROBE, or_empty((*probe)->title),
					    &err);
		else
			probes_add_copy(probes, *probe);
	}
}

// Markers need no permission: they read only what a program's own file offers.
static void resolve(struct session_probes *probes, struct ftrace_session *session)
{
	const Pb__Options *options = session->options;
	struct outcomes *outcomes = &session->source->outcomes;
	bool is_allowed = session->source->host->settings.allows_probes;
	if (is_allowed)
		add_resolved(session, probes->defined);
	else if (options_define_probes(options))
		outcomes_add(outcomes, OUTCOME_PROBE, OUTCOME_FAILED, "definitions",
			     "they read other processes' memory, so the producer takes them only "
			     "with --allow-probes");
	AUTO(strings_deinit) struct strings notices = { 0 };
	AUTO(strings_deinit) struct strings failures = { 0 };
	AUTO(strings_deinit) struct strings marker_failures = { 0 };
	session_begin_resolving(session);
	if (is_allowed)
		isolated_resolve_options(options,
					 (struct resolved){ probes->defined, &notices, &failures });
	AUTO(strings_deinit) struct strings marked = { 0 };
	FOR_EACH(binary, options->markers, options->n_markers)
		strings_add(&marked, *binary);
	FOR_EACH(rule, options->trigger, options->n_trigger) {
		const Pb__SlowCall *call = (*rule)->slow_call;
		if (call && call->function)
			resolve_slow_call(probes, call, is_allowed);
		else if (call && call->binary && !strings_contain(&marked, call->binary))
			strings_add(&marked, call->binary);
	}
	isolated_find_markers(marked.items, marked.count,
			      (struct resolved){ probes->markers, &notices, &marker_failures });
	session_end_resolving(session);
	FOR_EACH(failure, failures.items, failures.count)
		outcomes_add(outcomes, OUTCOME_PROBE, OUTCOME_FAILED, "definition", "%s", *failure);
	FOR_EACH(failure, marker_failures.items, marker_failures.count)
		outcomes_add(outcomes, OUTCOME_PROBE, OUTCOME_FAILED, "markers", "%s", *failure);
	FOR_EACH(notice, notices.items, notices.count)
		ftrace_session_ignore(session, "a part of a probe", *notice);
}

// A pattern names a probe by its GROUP/NAME or by its title. All probes of a function or marker
// have one title, which means those that have `field`, or without a field all but the returns.
static bool is_named_by(const struct probe_event *event, const char *pattern, const char *field)
{
	const Pb__Probe *origin = event->origin, *site = event->sites->probe[0];
	bool is_return =
		event->request.kind == MAP_TO_RETURN || event->request.kind == MAP_TO_INSTANT;
	if (origin->on_return && (!is_return || site->n_argument < origin->n_argument))
		return false;
	if (selection_matches(pattern, origin->group, origin->event))
		return true;
	if (!text_equal(pattern, origin->title) && fnmatch(pattern, origin->title, 0) != 0)
		return false;
	return field ? probe_argument_named(origin, field) != NULL : !origin->on_return;
}

static bool is_end_of_slice(const Pb__Options *options, const struct probe_event *event)
{
	FOR_EACH(slice, options->slice, options->n_slice)
		if (is_named_by(event, or_empty((*slice)->begin), (*slice)->key) ||
		    is_named_by(event, or_empty((*slice)->end), (*slice)->key))
			return true;
	return false;
}

static int map_event(struct ftrace_session *session, struct track_mapper *mapper,
		     struct probe_event *event, const struct track_mapping_request *request,
		     struct failure *err)
{
	AUTO(format_deinit) struct event_format format = { 0 };
	int result = session_enable_probe(session, event->sites, &format, err);
	if (result < 0)
		return result;
	event->is_enabled = true;
	return track_mapper_add(mapper, &format, request, err);
}

// A probe that a glob has matched is optional. If the kernel refuses it, that is only a notice,
// unless the kernel refuses every optional probe.
static void enable_defined(struct session_probes *probes, struct ftrace_session *session,
			   struct track_mapper *mapper)
{
	struct failure err = { "" };
	size_t optional_count = 0;
	AUTO(outcomes_deinit) struct outcomes left_out = { 0 };
	FOR_EACH(event, probes->events.items, probes->events.count) {
		if (event->request.kind == MAP_TO_INSTANT &&
		    is_end_of_slice(session->options, event))
			continue;
		bool is_optional = event->origin->is_optional;
		if (map_event(session, mapper, event, &event->request, &err) == 0)
			optional_count += is_optional;
		else if (is_optional)
			outcomes_add(&left_out, OUTCOME_PROBE, OUTCOME_IGNORED, event->name, "%s",
				     err.message);
		else
			ftrace_session_fail(session, OUTCOME_PROBE, event->name, &err);
	}
	if (!optional_count) {
		FOR_EACH(outcome, left_out.items, left_out.count)
			outcome->result = OUTCOME_FAILED;
	}
	outcomes_add_all(&session->source->outcomes, &left_out);
}

static void enable_markers(struct session_probes *probes, struct ftrace_session *session)
{
	struct failure err;
	FOR_EACH(event, probes->marker_events.items, probes->marker_events.count) {
		AUTO(format_deinit) struct event_format format = { 0 };
		if (session_enable_probe(session, event->sites, &format, &err) < 0 ||
		    header_slices_add(&probes->header_slices, &format, event->origin, &err) < 0) {
			ftrace_session_fail(session, OUTCOME_PROBE, event->origin->binary, &err);
			continue;
		}
		event->is_enabled = true;
		if (text_equal(event->name, "trigger"))
			strings_addf(&probes->trigger_events, "%s/%s", format.group, format.name);
	}
}

void session_probes_setup(struct session_probes *probes, struct ftrace_session *session,
			  struct track_mapper *mapper)
{
	probes->defined = probes_create();
	probes->markers = probes_create();
	probes->header_slices.mapper = mapper;
	resolve(probes, session);
	probe_events_plan(&probes->events, probes->defined);
	probe_events_group(&probes->marker_events, probes->markers);
	if (session->controller->is_trial)
		return;
	enable_defined(probes, session, mapper);
	enable_markers(probes, session);
}

int session_probes_map(struct session_probes *probes, struct ftrace_session *session,
		       struct track_mapper *mapper, const char *pattern,
		       struct track_mapping_request request, struct failure *err)
{
	int count = 0;
	FOR_EACH(event, probes->events.items, probes->events.count) {
		bool is_shared = event->request.call.is_shared;
		if (!is_named_by(event, pattern, request.field) ||
		    (is_shared && request.kind != MAP_TO_COUNTER))
			continue;
		count++;
		request.probe = event->request.probe;
		request.call.is_shared = is_shared;
		if (request.kind == MAP_TO_COUNTER)
			request.pair = event->request.pair;
		if (request.field && !probe_argument_named(event->origin, request.field))
			return refuse(err, "%s has no argument \"%.100s\"", event->origin->title,
				      request.field);
		if (!session->controller->is_trial &&
		    map_event(session, mapper, event, &request, err) < 0)
			return -EINVAL;
	}
	if (count || !request.field)
		return count;
	// If the pattern names a probe that lacks the field, say so. The caller would go on to look
	// for a tracepoint of that name, and report that there is none.
	FOR_EACH(event, probes->events.items, probes->events.count)
		if (is_named_by(event, pattern, NULL))
			return refuse(err, "%s has no argument \"%.100s\"", event->origin->title,
				      request.field);
	return 0;
}

char *session_probe_event_name(struct ftrace_session *session, struct probe_registry *registry,
			       const struct probe_event *event, struct failure *err)
{
	const char *name;
	if (probe_registry_define(registry, &session->main.instance->definitions,
				  &session->controller->top, event->sites, &name, err) < 0)
		return NULL;
	return xasprintf("%s/%s", registry->group, name);
}

int session_probes_find(const struct session_probes *probes, struct ftrace_session *session,
			struct probe_registry *registry, const char *pattern,
			struct strings *events, struct failure *err)
{
	int count = 0;
	FOR_EACH(event, probes->events.items, probes->events.count) {
		// The entry that was added for a return probe has that probe as its origin.
		bool is_entry = event->request.kind == MAP_TO_CALL &&
				text_equal(pattern, event->origin->title);
		if (!is_entry && !is_named_by(event, pattern, NULL))
			continue;
		count += event->is_enabled || session->controller->is_trial;
		if (!event->is_enabled)
			continue;
		AUTO_FREE char *name = session_probe_event_name(session, registry, event, err);
		if (!name)
			return -EINVAL;
		strings_add(events, name);
	}
	strings_sort(events);
	return count;
}

const char *session_probes_why_untimed(const struct session_probes *probes,
				       const Pb__SlowCall *call)
{
	FOR_EACH(timed, probes->timed, probes->timed_count)
		if (timed->call == call && timed->failures.count)
			return timed->failures.items[0];
	return NULL;
}

bool session_probes_is_timed(const struct session_probes *probes, const Pb__SlowCall *call,
			     const Pb__Probe *probe)
{
	FOR_EACH(timed, probes->timed, probes->timed_count)
		if (timed->call == call && has_probe_on_function(timed->probes, probe, true))
			return true;
	return false;
}

void session_probes_deinit(struct session_probes *probes)
{
	header_slices_deinit(&probes->header_slices);
	probe_events_deinit(&probes->events);
	probe_events_deinit(&probes->marker_events);
	FOR_EACH(timed, probes->timed, probes->timed_count) {
		message_free(timed->probes);
		strings_deinit(&timed->failures);
	}
	free(probes->timed);
	strings_deinit(&probes->trigger_events);
	message_free(probes->defined);
	message_free(probes->markers);
}
