#include "producer/ftrace/session_instance.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/control/selection.h"
#include "ftrace/control/tracefs_instances.h"

enum {
	MAX_DRAIN_PERIOD_MS = 60000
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
	FOR_EACH(trigger, session->options->trigger, session->options->n_trigger)
		if (has_filter((*trigger)->event))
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

// For the first session on an instance.
static int claim_instance(struct ftrace_session *session, struct control *control,
			  struct failure *err)
{
	const Pb__FtraceConfig *config = session->config;
	const struct control_settings settings = {
		.preserve = config->preserve_ftrace_buffer,
		.monotonic_raw_clock = config->use_monotonic_raw_clock,
		.buffer_size_kb = config->buffer_size_kb,
		.buffer_size_is_minimum = config->buffer_size_lower_bound,
	};
	int result = control_claim(control, &settings, &session->report.failures, err);
	if (result < 0 || control->read_only)
		return result;
	result = limit_threads(control, config, err);
	if (result == 0)
		result = set_options(control, config, err);
	if (result == 0)
		result = limit_cpus(control, config->tracing_cpumask, err);
	return result;
}

// For a later session. An exclusive session is always alone, so one subscriber speaks for all.
static int check_can_share(struct ftrace_session *session, const struct ftrace_instance *instance,
			   struct failure *err)
{
	const char *fields = "tids_to_trace, tracefs_options, tracing_cpumask or filter";
	if (session->subscriber.is_exclusive)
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

static int find_instance(struct ftrace_session *session, const char *name,
			 struct ftrace_instance **out, struct failure *err)
{
	if (!session->options->own_instance)
		return ftrace_controller_get_instance(session->controller, name, false, out, err);
	AUTO_FREE char *own_name = *name ? xstrdup(name) : tracefs_new_instance_name();
	int result = ftrace_controller_get_instance(session->controller, own_name, true, out, err);
	if (result != -EOPNOTSUPP)
		return result;
	// This tracefs does not let us create instances.
	strings_addf(&session->report.failures, "own_instance (%s; the top level is used)",
		     err->message);
	return ftrace_controller_get_instance(session->controller, "", false, out, err);
}

static void set_drain_settings(struct ftrace_session *session)
{
	const Pb__FtraceConfig *config = session->config;
	struct subscriber *subscriber = &session->subscriber;
	if (config->drain_period_ms <= MAX_DRAIN_PERIOD_MS)
		subscriber->drain_period_ms = config->drain_period_ms;
	else
		strings_addf(&session->report.failures, "drain_period_ms (ignored: over %d)",
			     MAX_DRAIN_PERIOD_MS);
	if (config->drain_buffer_percent <= 100)
		subscriber->drain_buffer_percent = config->drain_buffer_percent;
	else
		strings_add(&session->report.failures, "drain_buffer_percent (ignored: over 100)");
}

int ftrace_session_join(struct ftrace_session *session, struct failure *err)
{
	const Pb__FtraceConfig *config = session->config;
	const char *name = or_empty(config->instance_name);
	bool uses_top_level = !*name && !session->options->own_instance;
	bool uses_atrace = config->n_atrace_categories || config->n_atrace_apps;
	if (uses_atrace && !uses_top_level)
		return refuse(err, "atrace writes to the top level only, so it excludes "
				   "instance_name and own_instance");
	session->subscriber.is_exclusive = is_exclusive(session);
	set_drain_settings(session);

	struct ftrace_instance *instance;
	int result = find_instance(session, name, &instance, err);
	if (result < 0)
		return result;
	// The first session decides the clock and the size: changing either empties the buffer.
	if (instance->subscribers)
		result = check_can_share(session, instance, err);
	else
		result = claim_instance(session, &instance->control, err);
	if (result < 0)
		return result;
	ftrace_instance_add(instance, &session->subscriber);
	session->instance = instance;
	session->report.preserved_buffer = config->preserve_ftrace_buffer;
	return 0;
}
