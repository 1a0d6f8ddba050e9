#include "producer/ftrace/session_instance.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "ftrace/control/placement.h"
#include "ftrace/control/selection.h"
#include "ftrace/control/tracefs_instances.h"

enum {
	MAX_DRAIN_PERIOD_MS = 60000,
	LEAVER_PAUSE_US = 5000,
};

static bool has_filter(const char *text)
{
	const char *filter;
	free(selection_split_filter(text, &filter));
	return filter != NULL;
}

// True if the session has a setting that would change what other sessions on its instance see.
static bool is_exclusive(const struct ftrace_session *session)
{
	const Pb__FtraceConfig *config = session->config;
	FOR_EACH(event, config->ftrace_events, config->n_ftrace_events)
		if (has_filter(*event))
			return true;
	AUTO(strings_deinit) struct strings entries = { 0 };
	FOR_EACH(trigger, session->options->trigger, session->options->n_trigger)
		trigger_rule_list_events(*trigger, &entries);
	FOR_EACH(entry, entries.items, entries.count)
		if (has_filter(*entry))
			return true;
	return config->n_tids_to_trace || config->n_tracefs_options ||
	       (config->tracing_cpumask && *config->tracing_cpumask);
}

static int limit_threads(struct control *control, const Pb__FtraceConfig *config,
			 struct failure *err)
{
	if (!config->n_tids_to_trace)
		return 0;
	AUTO(buffer_deinit) struct buffer list = { 0 };
	FOR_EACH(tid, config->tids_to_trace, config->n_tids_to_trace)
		buffer_printf(&list, "%" PRIu32 " ", *tid);
	return undo_set(&control->undo, &control->fs, "set_event_pid", buffer_text(&list), NULL,
			err);
}

static int set_options(struct control *control, const Pb__FtraceConfig *config, struct failure *err)
{
	FOR_EACH(entry, config->tracefs_options, config->n_tracefs_options) {
		const Pb__FtraceConfig__TracefsOption *option = *entry;
		const char *name = or_empty(option->name);
		bool on = option->state == PB__FTRACE_CONFIG__TRACEFS_OPTION__STATE__STATE_ENABLED;
		bool off =
			option->state == PB__FTRACE_CONFIG__TRACEFS_OPTION__STATE__STATE_DISABLED;
		if (!on && !off)
			continue;
		if (!text_only_has(name, TEXT_IDENTIFIER "-"))
			return refuse(err, "\"%.100s\" cannot be the name of a tracefs option",
				      name);
		AUTO_FREE char *path = xasprintf("options/%s", name);
		int result =
			undo_set(&control->undo, &control->fs, path, on ? "1" : "0", NULL, err);
		if (result < 0)
			return result;
	}
	return 0;
}

static int limit_cpus(struct control *control, const char *mask, struct failure *err)
{
	if (!mask || !*mask)
		return 0;
	if (!text_only_has(mask, TEXT_HEX_DIGITS ","))
		return refuse(err, "tracing_cpumask needs hex digits and commas, not \"%.100s\"",
			      mask);
	return undo_set(&control->undo, &control->fs, "tracing_cpumask", mask, NULL, err);
}

// For the first session on an instance. Of the settings, only the CPUs concern markers.
static int claim_instance(struct ftrace_session *session, const struct subscriber *subscriber,
			  struct ftrace_instance *instance, struct failure *err)
{
	struct control *control = &instance->control;
	const Pb__FtraceConfig *config = session->config;
	const struct control_settings settings = {
		.preserve = config->preserve_ftrace_buffer,
		.monotonic_raw_clock = config->use_monotonic_raw_clock,
		.buffer_size_kb = config->buffer_size_kb,
		.buffer_size_is_minimum = config->buffer_size_lower_bound,
	};
	control->is_persistent = tracefs_is_persistent(&session->controller->top, instance->name);
	int result = control_claim(control, &settings, &session->source->outcomes, err);
	if (result < 0 || control->read_only)
		return result;

	struct failure ignored;
	if (subscriber->reads_on_demand)
		undo_set(&control->undo, &control->fs, "options/overwrite", "1", NULL, &ignored);
	// The first write to `snapshot` allocates the spare buffer. In an instance that we did not
	// make, another program may be using it.
	control->has_spare = subscriber->reads_on_demand && session->options->swap &&
			     instance->is_ours &&
			     tracefs_write(&control->fs, "snapshot", O_TRUNC, "1", &ignored) == 0;
	if (subscriber == &session->main) {
		result = limit_threads(control, config, err);
		if (result == 0)
			result = set_options(control, config, err);
	}
	return result < 0 ? result : limit_cpus(control, config->tracing_cpumask, err);
}

// For a later session. An exclusive session is always alone, so one subscriber speaks for all.
static int check_can_share(struct ftrace_session *session, const struct subscriber *subscriber,
			   const struct ftrace_instance *instance, struct failure *err)
{
	const char *fields = "tids_to_trace, tracefs_options, tracing_cpumask or filter";
	if (subscriber->is_exclusive)
		failure_set(err, 0, "%s needs the instance to itself, and another session has it",
			    fields);
	else if (instance->subscribers->is_exclusive)
		failure_set(err, 0, "another session has the instance to itself, because of its %s",
			    fields);
	else
		return 0;
	session->report.exclusive_error = xstrdup(err->message);
	return -EBUSY;
}

static bool is_being_left(const struct ftrace_controller *controller, const char *name)
{
	FOR_EACH_LINKED(instance, controller->instances)
		FOR_EACH_LINKED(subscriber, instance->subscribers)
			if (subscriber->is_leaving && text_equal(instance->name, name))
				return true;
	return false;
}

static int join_instance(struct ftrace_session *session, struct subscriber *subscriber,
			 const char *name, bool may_create, struct failure *err)
{
	// Wait for sessions that have stopped to leave, or this one would inherit their settings.
	struct ftrace_controller *controller = session->controller;
	while (is_being_left(controller, name)) {
		job_lock_release(&controller->lock);
		WAIT_FOR(usleep(LEAVER_PAUSE_US));
		job_lock_take(&controller->lock);
	}
	int result = controller->top.fd < 0 ? ftrace_controller_open(controller, err) : 0;
	if (result < 0)
		return result;
	struct ftrace_instance *instance;
	result = ftrace_controller_get_instance(controller, name, may_create, &instance, err);
	if (result < 0)
		return result;

	// The first session decides the clock and the size: changing either empties the buffer.
	if (instance->subscribers)
		result = check_can_share(session, subscriber, instance, err);
	else if (!controller->is_trial)
		result = claim_instance(session, subscriber, instance, err);
	if (result == 0)
		ftrace_instance_add(instance, subscriber);
	return result;
}

// The number of bits that are set in a mask of hex digits and commas.
static size_t count_cpus(const char *mask)
{
	size_t count = 0;
	for (; *mask; mask++)
		if (isxdigit((unsigned char)*mask))
			count += (size_t)__builtin_popcountl(
				strtoul((char[]){ *mask, 0 }, NULL, 16));
	return count;
}

// Names the limits that others have set on an instance that we did not make. They stay in force.
static void report_limits(struct ftrace_session *session, const struct subscriber *subscriber)
{
	static const char *const files[] = { "tracing_cpumask", "set_event_pid",
					     "set_event_notrace_pid" };
	const struct control *control = &subscriber->instance->control;
	if (subscriber->instance->is_ours || control->is_trial || control->read_only)
		return;
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(&control->fs);
	bool is_main = subscriber == &session->main;
	FOR_EACH(file, files, ARRAY_SIZE(files)) {
		bool is_cpu_mask = file == &files[0];
		if (!is_main && !is_cpu_mask) // the lists of threads do not apply to markers
			break;
		AUTO_FREE char *value = file_text(control->fs.fd, "%s", *file);
		if (!value || undo_has_file(&control->undo, *file))
			continue;
		if (is_cpu_mask ? count_cpus(value) < cpus.count : *text_trim(value) != '\0')
			outcomes_add(&session->source->outcomes, OUTCOME_SETTING, OUTCOME_LIMITED,
				     is_main ? "events" : "the markers",
				     "another program has set %s/%s", control->fs.path, *file);
	}
}

// trace_printk() writes to one instance only. If that is still the top level, it becomes ours.
static void take_printk(struct ftrace_session *session)
{
	static const char option[] = "options/trace_printk_dest";
	struct control *control = &session->main.instance->control;
	uint64_t is_at_top = 0;
	file_number(session->controller->top.fd, &is_at_top, option);
	session->lacks_printk = !is_at_top || undo_set(&control->undo, &control->fs, option, "1",
						       "0", &(struct failure){ 0 }) < 0;
}

static int join_own_instance(struct ftrace_session *session, const struct placement *placement,
			     struct failure *err)
{
	AUTO_FREE char *name =
		*placement->name ? xstrdup(placement->name)
				 : tracefs_new_instance_name(or_empty(session->options->owner));
	int result = join_instance(session, &session->main, name, true, err);
	if (result == -EOPNOTSUPP) { // this tracefs does not let us create instances after all
		AUTO_FREE char *why = xasprintf("%s; the top level is used", err->message);
		ftrace_session_ignore(session, "own_instance", why);
		return join_instance(session, &session->main, "", false, err);
	}
	if (result < 0 || placement->marker_route != MARKERS_FROM_TOP)
		return result;
	session->main.wants_markers = false;
	session->markers.wants_markers = true;
	session->markers.is_exclusive = *or_empty(session->config->tracing_cpumask);
	return join_instance(session, &session->markers, "", false, err);
}

static void set_drain_settings(struct ftrace_session *session)
{
	const Pb__FtraceConfig *config = session->config;
	if (config->drain_period_ms <= MAX_DRAIN_PERIOD_MS)
		session->main.drain_period_ms = config->drain_period_ms;
	else
		outcomes_add(&session->source->outcomes, OUTCOME_SETTING, OUTCOME_IGNORED,
			     "drain_period_ms", "ignored: over %d", MAX_DRAIN_PERIOD_MS);
	if (config->drain_buffer_percent <= 100)
		session->main.drain_buffer_percent = config->drain_buffer_percent;
	else
		ftrace_session_ignore(session, "drain_buffer_percent", "ignored: over 100");
	if (session->options->in_kernel && session->options->libraries)
		ftrace_session_ignore(session, "in_kernel",
				      "library loads must be read as they come");
	else
		session->main.reads_on_demand = session->markers.reads_on_demand =
			session->options->in_kernel;
	session->markers.drain_period_ms = session->main.drain_period_ms;
	session->markers.drain_buffer_percent = session->main.drain_buffer_percent;
}

int ftrace_session_join(struct ftrace_session *session, struct failure *err)
{
	const Pb__FtraceConfig *config = session->config;
	struct ftrace_controller *controller = session->controller;
	if ((config->n_atrace_categories || config->n_atrace_apps) &&
	    *or_empty(config->instance_name))
		return refuse(err,
			      "atrace writes to the top level only, so it excludes instance_name");
	int result = ftrace_controller_open(controller, err);
	if (result < 0)
		return result;

	bool wants_own = session->options->own_instance;
	struct placement placement = placement_choose(&controller->top, config, wants_own);
	session->main.is_exclusive = is_exclusive(session);
	session->main.wants_markers = placement.wants_markers;
	set_drain_settings(session);
	// Whoever runs a trial may lack the producer's rights.
	if (wants_own && !placement.is_new && !controller->is_trial && !placement.wants_markers &&
	    !config->enable_function_graph)
		ftrace_session_ignore(session, "own_instance",
				      "no instance can be made here; the top level is used");

	// A trial makes no instance, and a board's saved formats have none. Both use the top level.
	if (controller->is_trial && (placement.is_new || tracefs_is_saved(&controller->top)))
		result = join_instance(session, &session->main, "", false, err);
	else if (!placement.is_new)
		result = join_instance(session, &session->main, placement.name, false, err);
	else
		result = join_own_instance(session, &placement, err);
	if (result < 0)
		return result;
	if (placement.marker_route == MARKERS_COPIED && *session->main.instance->name &&
	    !controller->is_trial) {
		session->main.copies_markers = true;
		take_printk(session);
	}

	report_limits(session, &session->main);
	if (session->markers.instance)
		report_limits(session, &session->markers);
	session->report.preserved_buffer = config->preserve_ftrace_buffer;
	return 0;
}

void ftrace_session_leave(struct ftrace_session *session)
{
	struct ftrace_instance *instance = session->main.instance, *top = session->markers.instance;
	ftrace_instance_begin_change(instance);
	ftrace_instance_begin_change(top);
	// This lets other jobs run, and they close any instance that has no subscriber. The changes
	// may be in either instance, so both subscribers stay until it is done.
	undo_refs_release(&session->holds, &session->controller->lock);
	if (top)
		ftrace_instance_remove(&session->markers);
	if (instance)
		ftrace_instance_remove(&session->main);
	ftrace_instance_end_change(instance);
	ftrace_instance_end_change(top);
	ftrace_controller_release_unused(session->controller);
	session->pointers.symbols = NULL;
}

void ftrace_session_take_events(const struct ftrace_session *session, enum take_cause cause)
{
	const struct subscriber *readers[] = { &session->main, &session->markers };
	FOR_EACH(reader, readers, ARRAY_SIZE(readers))
		if ((*reader)->started && (*reader)->instance->on_demand)
			on_demand_take((*reader)->instance, cause);
}
