// The work has two steps. The list_ functions collect names of the form GROUP/NAME, and the add_
// functions then plan and enable each event once.
#include "producer/ftrace/session_events.h"

#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/syscalls.h"
#include "base/text.h"
#include "ftrace/control/dynamic_events.h"
#include "ftrace/control/function_graph.h"
#include "ftrace/control/selection.h"
#include "ftrace/translate/known_events.h"

#define RSS_STAT "kmem/rss_stat"
#define RSS_STAT_THROTTLED "rss_stat_throttled"

enum {
	MAX_MATCHES = 100000 // bounds the work for a config that repeats wide globs
};

static void report_failure(struct ftrace_session *session, const char *what,
			   const struct failure *why)
{
	strings_addf(&session->report.failures, "%.300s (%s)", what, why->message);
}

// Defines one of the known synthetic events, and sets the kernel trigger that produces it.
static int set_up_synthetic(struct ftrace_session *session, const char *name, struct failure *err)
{
	return synthetic_feed(&session->controller->definitions, &session->controller->top,
			      &session->instance->control, name, &session->holds, err);
}

// Replaces rss_stat in the list with its throttled, synthetic form. If the kernel cannot provide
// that, the plain event stays.
static void throttle_rss_stat(struct ftrace_session *session, struct strings *events)
{
	struct failure err;
	if (!strings_contain(events, RSS_STAT) ||
	    set_up_synthetic(session, RSS_STAT_THROTTLED, &err) < 0)
		return;
	FOR_EACH(event, events->items, events->count) {
		if (text_equal(*event, RSS_STAT)) {
			free(*event);
			*event = xstrdup(SYNTHETIC_GROUP "/" RSS_STAT_THROTTLED);
		}
	}
}

static void list_categories(struct ftrace_session *session, struct strings *events)
{
	const Pb__FtraceConfig *config = session->config;
	const struct tracefs *fs = &session->instance->control.fs;
	if (!config->atrace_userspace_only) {
		FOR_EACH(category, config->atrace_categories, config->n_atrace_categories)
			selection_add_category(fs, *category, events);
	}
	throttle_rss_stat(session, events); // a category's rss_stat is always the throttled one
	if (config->n_atrace_categories || config->n_atrace_apps)
		strings_add(events, "ftrace/print");
}

static void list_pattern(struct ftrace_session *session, const char *pattern,
			 struct strings *events)
{
	const char *synthetic = text_after(pattern, SYNTHETIC_GROUP "/");
	struct failure err;
	if (synthetic && synthetic_is_known(synthetic) &&
	    set_up_synthetic(session, synthetic, &err) < 0)
		report_failure(session, pattern, &err);
	else if (!selection_add_pattern(&session->instance->control.fs, pattern, events))
		strings_add(&session->report.unknown_events, pattern);
}

// The filters for the kernel: texts.items[i] is a filter of events.items[i]. An event can have
// several.
struct filters {
	struct strings events, texts;
};

static void filters_deinit(struct filters *filters)
{
	strings_deinit(&filters->events);
	strings_deinit(&filters->texts);
}

// `entry` is "PATTERN" or "PATTERN if FILTER". A trigger's events are recorded too, but the
// trigger's filter must not narrow an event that the config already records in full.
static void list_entry(struct ftrace_session *session, const char *entry, bool is_trigger,
		       struct strings *events, struct filters *filters)
{
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(entry, &filter);
	size_t earlier_count = events->count;
	list_pattern(session, pattern, events);
	if (!filter)
		return;
	const struct strings earlier = { events->items, earlier_count };
	for (size_t i = earlier_count; i < events->count; i++) {
		const char *event = events->items[i];
		if (is_trigger && strings_contain(&earlier, event) &&
		    !strings_contain(&filters->events, event))
			continue;
		strings_add(&filters->events, event);
		strings_add(&filters->texts, filter);
	}
}

// Several filters of one event are alternatives. False if the kernel refuses the filter, in which
// case the event must not be recorded.
static bool apply_filters(struct ftrace_session *session, const char *event,
			  const struct filters *filters)
{
	AUTO(strings_deinit) struct strings alternatives = { 0 };
	for (size_t i = 0; i < filters->events.count; i++)
		if (text_equal(filters->events.items[i], event))
			strings_addf(&alternatives, "(%s)", filters->texts.items[i]);
	if (!alternatives.count)
		return true;
	AUTO_FREE char *filter = strings_join(&alternatives, " || ");
	struct failure err;
	if (control_filter_event(&session->instance->control, event, filter, &err) == 0)
		return true;
	AUTO_FREE char *what = xasprintf("%s if %s", event, filter);
	report_failure(session, what, &err);
	return false;
}

static void list_syscalls(struct ftrace_session *session, struct strings *events)
{
	FOR_EACH(name, session->config->syscall_events, session->config->n_syscall_events) {
		int32_t number = syscall_number(*name);
		if (number < 0)
			strings_addf(&session->report.unknown_events, "syscall %s", *name);
		else
			map_set(&session->syscalls, (uint64_t)number, true);
	}
	if (session->syscalls.count) {
		list_pattern(session, "raw_syscalls/sys_enter", events);
		list_pattern(session, "raw_syscalls/sys_exit", events);
	}
	struct subscriber *subscriber = &session->subscriber;
	subscriber->wants_syscalls = strings_contain(events, "raw_syscalls/sys_enter") ||
				     strings_contain(events, "raw_syscalls/sys_exit");
	subscriber->syscalls = session->config->n_syscall_events ? &session->syscalls : NULL;
	ftrace_instance_update_syscalls(session->instance);
}

static void list_function_graph(struct ftrace_session *session, struct strings *events)
{
	const Pb__FtraceConfig *config = session->config;
	if (!config->enable_function_graph)
		return;
	const struct function_graph graph = {
		.filters = config->function_filters,
		.filter_count = config->n_function_filters,
		.roots = config->function_graph_roots,
		.root_count = config->n_function_graph_roots,
		.max_depth = config->function_graph_max_depth,
	};
	struct control *control = &session->instance->control;
	// The kernel does not change the tracer while the instance's pipes are open.
	if (session->instance->pipe_count && !control->graph_on && !control->preserved) {
		strings_add(&session->report.failures, "enable_function_graph (the tracer cannot "
						       "change while another session records)");
		return;
	}
	struct failure err;
	if (function_graph_enable(control, &graph, &session->report.failures, &err) < 0) {
		report_failure(session, "enable_function_graph", &err);
		return;
	}
	list_pattern(session, "ftrace/funcgraph_entry", events);
	list_pattern(session, "ftrace/funcgraph_exit", events);
}

static int init_print_filter(struct ftrace_session *session, const struct event_format *format,
			     struct failure *err)
{
	const Pb__FtraceConfig__PrintFilter *filter = session->config->print_filter;
	session->print_rules = xcalloc(filter->n_rules, sizeof(struct print_rule));
	for (size_t i = 0; i < filter->n_rules; i++) {
		const Pb__FtraceConfig__PrintFilter__Rule *rule = filter->rules[i];
		struct print_rule *converted = &session->print_rules[i];
		converted->allow = rule->allow;
		if (rule->atrace_msg) {
			converted->atrace_type = or_empty(rule->atrace_msg->type);
			converted->prefix = or_empty(rule->atrace_msg->prefix);
		} else {
			converted->prefix = or_empty(rule->prefix);
		}
	}
	return print_filter_init(&session->print_filter, format, session->print_rules,
				 filter->n_rules, err);
}

// Sets the filter that the translator applies, if the event needs one. The kernel's filter of
// system calls is not enough, since it lets through what any session on the instance wants.
static int choose_filter(struct ftrace_session *session, const struct event_format *format,
			 struct plan_request *request, struct failure *err)
{
	if (format_is(format, "ftrace", "print") && session->config->print_filter) {
		request->event_filter = &session->print_filter.event_filter;
		return init_print_filter(session, format, err);
	}
	if (text_equal(format->group, "raw_syscalls") && session->subscriber.syscalls) {
		struct syscall_filter *filter = &session->sys_enter_filter;
		if (text_equal(format->name, "sys_exit"))
			filter = &session->sys_exit_filter;
		request->event_filter = &filter->event_filter;
		return syscall_filter_init(filter, format, &session->instance->control.layout,
					   &session->syscalls, err);
	}
	return 0;
}

// Formats are read anew for each session: a reloaded module's events have new ids and layouts.
static int add_event(struct ftrace_session *session, const char *group, const char *name,
		     struct plan_request request, struct failure *err)
{
	struct control *control = &session->instance->control;
	struct translator *translator = session->subscriber.translator;
	AUTO(format_deinit) struct event_format format = { 0 };
	int result = tracefs_load_format(&control->fs, &control->layout, group, name, &format, err);
	if (result == 0)
		result = choose_filter(session, &format, &request, err);
	if (result == 0)
		result = translator_add_event(translator, &format, request, err);
	if (result < 0)
		return result;
	result = control_enable_event(control, group, name, &session->holds, err);
	if (result < 0)
		translator_remove_event(translator, format.id);
	return result;
}

static void add_listed_event(struct ftrace_session *session, const char *event)
{
	const char *name = strchr(event, '/') + 1;
	AUTO_FREE char *group = xstrndup(event, (size_t)(name - 1 - event));
	if (text_equal(group, KPROBE_GROUP) || text_equal(group, KRETPROBE_GROUP))
		return; // only the config's kprobe_events can ask for these

	struct plan_request request = { .encoding = ENCODING_MESSAGE };
	FOR_EACH(pattern, session->options->self_describe, session->options->n_self_describe)
		if (selection_matches(*pattern, group, name))
			request.encoding = ENCODING_SELF_DESCRIBED;
	struct failure err;
	if (session->config->disable_generic_events && !known_event_find(group, name))
		strings_add(&session->report.failures, event);
	else if (add_event(session, group, name, request, &err) < 0)
		report_failure(session, event, &err);
}

static void add_kprobe(struct ftrace_session *session, const char *function, bool on_return,
		       int type)
{
	const char *group = on_return ? KRETPROBE_GROUP : KPROBE_GROUP;
	const struct plan_request request = { .encoding = ENCODING_KPROBE,
					      .kprobe_function = function,
					      .kprobe_type = type };
	AUTO_FREE char *name = NULL;
	AUTO_FREE char *what = xasprintf("%s/%s", group, function);
	struct failure err;
	if (kprobe_define(&session->controller->definitions, &session->controller->top, function,
			  on_return, &name, &err) < 0 ||
	    add_event(session, group, name, request, &err) < 0)
		report_failure(session, what, &err);
	else
		session->has_kprobes = true;
}

static void add_kprobes(struct ftrace_session *session)
{
	FOR_EACH(entry, session->config->kprobe_events, session->config->n_kprobe_events) {
		const char *function = or_empty((*entry)->probe);
		switch ((*entry)->type) {
		case PB__FTRACE_CONFIG__KPROBE_EVENT__KPROBE_TYPE__KPROBE_TYPE_KPROBE:
			add_kprobe(session, function, false, KPROBE_EVENT_KPROBE_TYPE_INSTANT);
			break;
		case PB__FTRACE_CONFIG__KPROBE_EVENT__KPROBE_TYPE__KPROBE_TYPE_KRETPROBE:
			add_kprobe(session, function, true, KPROBE_EVENT_KPROBE_TYPE_INSTANT);
			break;
		case PB__FTRACE_CONFIG__KPROBE_EVENT__KPROBE_TYPE__KPROBE_TYPE_BOTH:
			add_kprobe(session, function, false, KPROBE_EVENT_KPROBE_TYPE_BEGIN);
			add_kprobe(session, function, true, KPROBE_EVENT_KPROBE_TYPE_END);
			break;
		default:
			strings_addf(&session->report.failures,
				     KPROBE_GROUP "/%.300s (it has no type)", function);
		}
	}
}

// Reports each self_describe pattern that matches no event of this kernel.
static void check_self_describe(struct ftrace_session *session)
{
	FOR_EACH(pattern, session->options->self_describe, session->options->n_self_describe) {
		AUTO(strings_deinit) struct strings matches = { 0 };
		if (!selection_add_pattern(&session->instance->control.fs, *pattern, &matches))
			strings_addf(&session->report.unknown_events, "self_describe %s", *pattern);
	}
}

static void list_events(struct ftrace_session *session, struct strings *events,
			struct filters *filters)
{
	const Pb__FtraceConfig *config = session->config;
	list_categories(session, events);
	FOR_EACH(pattern, config->ftrace_events, config->n_ftrace_events) {
		if (events->count > MAX_MATCHES) {
			strings_addf(&session->report.failures,
				     "ftrace_events from \"%.100s\" on (those before it match more "
				     "than %d events, repeats included)",
				     *pattern, MAX_MATCHES);
			break;
		}
		list_entry(session, *pattern, false, events, filters);
	}
	FOR_EACH(trigger, session->options->trigger, session->options->n_trigger)
		list_entry(session, (*trigger)->event, true, events, filters);
	// trace_printk() writes bprint and bputs events. A config that asks for ftrace/print wants
	// those messages as well.
	if (strings_contain(events, "ftrace/print") && !config->disable_generic_events &&
	    !config->print_filter) {
		selection_add_pattern(&session->instance->control.fs, "ftrace/bprint", events);
		selection_add_pattern(&session->instance->control.fs, "ftrace/bputs", events);
	}
	if (config->throttle_rss_stat)
		throttle_rss_stat(session, events);
	list_syscalls(session, events);
	list_function_graph(session, events);
}

void ftrace_session_add_events(struct ftrace_session *session)
{
	AUTO(strings_deinit) struct strings events = { 0 };
	AUTO(filters_deinit) struct filters filters = { 0 };
	list_events(session, &events, &filters);
	check_self_describe(session);

	strings_sort(&events); // also removes repeats
	FOR_EACH(event, events.items, events.count)
		if (apply_filters(session, *event, &filters))
			add_listed_event(session, *event);
	add_kprobes(session);

	struct translator *translator = session->subscriber.translator;
	struct printk_formats *strings = translator_wanted_strings(translator);
	// A read-only buffer is from another boot, whose strings had other addresses.
	if (strings && !session->instance->control.read_only)
		tracefs_load_strings(&session->instance->control.fs, strings);
	if (translator_lacks_compact_sched(translator))
		strings_add(&session->report.failures,
			    "perfetto/compact_sched (sched_switch has an unusual format, so it is "
			    "written in full)");
}
