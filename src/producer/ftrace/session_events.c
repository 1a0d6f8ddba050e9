// The work has two steps. The list_ functions collect names of the form GROUP/NAME, and the add_
// functions then plan and enable each event once.
#include "producer/ftrace/session_events.h"

#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/syscalls.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "ftrace/control/dynamic_events.h"
#include "ftrace/control/function_graph.h"
#include "ftrace/control/selection.h"
#include "ftrace/format/record_sizes.h"
#include "ftrace/translate/known_events.h"
#include "producer/ftrace/session_timeline.h"
#include "producer/ftrace/suspend.h"

#define RSS_STAT "kmem/rss_stat"
#define RSS_STAT_THROTTLED "rss_stat_throttled"

enum {
	MAX_SUGGESTIONS = 20,
	MAX_MATCHES = 100000 // bounds the work for a config that repeats wide globs
};

static struct control *control_of(const struct ftrace_session *session)
{
	return &session->main.instance->control;
}

// Defines one of the known synthetic events, and sets the kernel trigger that produces it.
static int set_up_synthetic(struct ftrace_session *session, const char *name, struct failure *err)
{
	session->controller->uses_synthetic = true;
	return synthetic_feed(&session->controller->definitions, &session->controller->top,
			      control_of(session), name, &session->holds, err);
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
	const struct tracefs *fs = &control_of(session)->fs;
	AUTO(strings_deinit) struct strings unwanted = { 0 };
	FOR_EACH(category, config->atrace_categories, config->n_atrace_categories) {
		// Outside a trial, atrace has already said what it thinks of the category.
		if (!selection_add_category(fs, *category,
					    config->atrace_userspace_only ? &unwanted : events) &&
		    !atrace_may_know(*category, session->controller->is_trial))
			outcomes_add(&session->source->outcomes, OUTCOME_ATRACE, OUTCOME_ABSENT,
				     *category, "this system has no such atrace category");
	}
	throttle_rss_stat(session, events); // a category's rss_stat is always the throttled one
	if (config->n_atrace_categories || config->n_atrace_apps)
		strings_add(events, "ftrace/print");
}

static void report_missing(struct ftrace_session *session, const char *name, const char *pattern)
{
	const struct tracefs *fs = NULL;
	if (session->suggestion_count++ < MAX_SUGGESTIONS)
		fs = &control_of(session)->fs;
	AUTO_FREE char *why = WAIT_FOR(selection_explain_missing(fs, pattern));
	outcomes_add(&session->source->outcomes, OUTCOME_EVENT, OUTCOME_ABSENT, name, "%s", why);
}

static void list_pattern(struct ftrace_session *session, const char *pattern,
			 struct strings *events)
{
	const char *synthetic = text_after(pattern, SYNTHETIC_GROUP "/");
	struct failure err;
	bool is_ours = synthetic && synthetic_is_known(synthetic);
	if (is_ours && session->controller->is_trial)
		return; // it would be defined first
	if (is_ours && set_up_synthetic(session, synthetic, &err) < 0)
		ftrace_session_fail(session, OUTCOME_EVENT, pattern, &err);
	else if (!WAIT_FOR(selection_add_pattern(&control_of(session)->fs, pattern, events)))
		report_missing(session, pattern, pattern);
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

// The entries stay, but no longer name any event.
static void cancel_filters(struct filters *filters, const char *event)
{
	FOR_EACH(filtered, filters->events.items, filters->events.count)
		if (text_equal(*filtered, event))
			**filtered = '\0';
}

// `entry` is "PATTERN" or "PATTERN if FILTER". Every event that fires a trigger is recorded too. So
// a trigger can only widen what earlier entries record of an event, and never narrows it.
static void list_entry(struct ftrace_session *session, const char *entry, bool is_trigger,
		       struct strings *events, struct filters *filters)
{
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(entry, &filter);
	size_t earlier_count = events->count;
	if (is_trigger) // a missing event is the trigger's own outcome
		selection_add_pattern(&control_of(session)->fs, pattern, events);
	else
		list_pattern(session, pattern, events);
	const struct strings earlier = { events->items, earlier_count };
	for (size_t i = earlier_count; i < events->count; i++) {
		const char *event = events->items[i];
		if (is_trigger && !filter)
			cancel_filters(filters, event);
		if (!filter || (is_trigger && strings_contain(&earlier, event) &&
				!strings_contain(&filters->events, event)))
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
	if (control_filter_event(control_of(session), event, filter, &err) == 0)
		return true;
	AUTO_FREE char *what = xasprintf("%s if %s", event, filter);
	ftrace_session_fail(session, OUTCOME_FILTER, what, &err);
	return false;
}

static void list_syscalls(struct ftrace_session *session, struct strings *events)
{
	FOR_EACH(name, session->config->syscall_events, session->config->n_syscall_events) {
		int32_t number = syscall_number(*name);
		AUTO_FREE char *what = xasprintf("syscall %s", *name);
		if (number < 0)
			outcomes_add(&session->source->outcomes, OUTCOME_EVENT, OUTCOME_ABSENT,
				     what, "this architecture has none");
		else
			map_set(&session->syscalls, (uint64_t)number, true);
	}
	if (session->syscalls.count) {
		list_pattern(session, "raw_syscalls/sys_enter", events);
		list_pattern(session, "raw_syscalls/sys_exit", events);
	}
	struct subscriber *subscriber = &session->main;
	subscriber->wants_syscalls = strings_contain(events, "raw_syscalls/sys_enter") ||
				     strings_contain(events, "raw_syscalls/sys_exit");
	subscriber->syscalls = session->config->n_syscall_events ? &session->syscalls : NULL;
	ftrace_instance_update_syscalls(session->main.instance);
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
	struct control *control = control_of(session);
	// The kernel does not change the tracer while the instance's pipes are open.
	if (session->main.instance->pipe_count && !control->graph_on && !control->preserved) {
		outcomes_add(&session->source->outcomes, OUTCOME_SETTING, OUTCOME_FAILED,
			     "enable_function_graph",
			     "the tracer cannot change while another session records");
		return;
	}
	struct failure err;
	if (function_graph_enable(control, &graph, &session->source->outcomes, &err) < 0) {
		ftrace_session_fail(session, OUTCOME_SETTING, "enable_function_graph", &err);
		return;
	}
	// A session that waits for its start has a guard already, which would undo the change.
	if (session->main.instance->check.guard)
		guard_ignore(session->main.instance->check.guard, "current_tracer");
	list_pattern(session, "ftrace/funcgraph_entry", events);
	list_pattern(session, "ftrace/funcgraph_exit", events);
}

// Sets the filter that the translator applies, if the event needs one. The kernel's filter of
// system calls is not enough, since it lets through what any session on the instance wants.
static int choose_filter(struct ftrace_session *session, const struct event_format *format,
			 struct plan_request *request, struct failure *err)
{
	if (session->task_names && text_equal(format->group, "task"))
		request->event_filter = task_names_filter(session->task_names, format, true);
	if (format_is(format, "ftrace", "print") && session->config->print_filter) {
		request->event_filter = &session->print_filter.event_filter;
		return print_filter_init(&session->print_filter, format,
					 session->config->print_filter, err);
	}
	if (text_equal(format->group, "raw_syscalls") && session->main.syscalls) {
		struct syscall_filter *filter = &session->sys_enter_filter;
		if (text_equal(format->name, "sys_exit"))
			filter = &session->sys_exit_filter;
		request->event_filter = &filter->event_filter;
		return syscall_filter_init(filter, format, &control_of(session)->layout,
					   &session->syscalls, err);
	}
	return 0;
}

static int plan_and_enable(struct ftrace_session *session, const struct subscriber *reader,
			   const struct event_format *format, struct plan_request request,
			   struct failure *err)
{
	int result = translator_add_event(reader->translator, format, request, err);
	if (result < 0)
		return result;
	result = control_enable_event(&reader->instance->control, format->group, format->name,
				      &session->holds, err);
	if (result < 0)
		translator_remove_event(reader->translator, format->id);
	return result;
}

// Formats are read anew for each session: a reloaded module's events have new ids and layouts.
static int add_event(struct ftrace_session *session, const char *group, const char *name,
		     struct plan_request request, struct failure *err)
{
	bool is_marker = text_equal(group, "ftrace") &&
			 (text_equal(name, "print") || text_equal(name, "bprint") ||
			  text_equal(name, "bputs"));
	const struct subscriber *reader =
		is_marker ? ftrace_session_marker_reader(session) : &session->main;
	struct control *control = &reader->instance->control;
	AUTO(format_deinit) struct event_format format = { 0 };
	int result = tracefs_load_format(&control->fs, &control->layout, group, name, &format, err);
	if (result == 0 && control->read_only)
		record_sizes_add(&reader->instance->record_sizes, &format);
	if (result == 0)
		result = choose_filter(session, &format, &request, err);
	return result < 0 ? result : plan_and_enable(session, reader, &format, request, err);
}

static bool accept_none(const struct event_filter *filter, struct page_record record, uint64_t time)
{
	(void)filter;
	(void)record;
	(void)time;
	return false;
}

// Adds an event without which the session's own would be misread. It was not asked for, so a kernel
// that lacks it is no outcome.
static void add_helper_event(struct ftrace_session *session, const struct subscriber *reader,
			     const char *group, const char *name, bool is_written)
{
	static const struct event_filter drops_all = { accept_none };
	struct control *control = &reader->instance->control;
	AUTO(format_deinit) struct event_format format = { 0 };
	struct plan_request request = { .encoding = ENCODING_MESSAGE };
	struct failure ignored;
	if (tracefs_load_format(&control->fs, &control->layout, group, name, &format, &ignored) < 0)
		return;
	if (session->task_names)
		request.event_filter = task_names_filter(session->task_names, &format, is_written);
	if (!is_written && !request.event_filter)
		request.event_filter = &drops_all;
	plan_and_enable(session, reader, &format, request, &ignored);
}

// True if the session records the event on every CPU, and without a filter.
static bool is_complete(const struct ftrace_session *session, const char *event, bool is_enabled,
			const struct filters *filters)
{
	return is_enabled && !strings_contain(&filters->events, event) &&
	       !*or_empty(session->config->tracing_cpumask);
}

// Gives task_names the creations and renames that the session's own events lack: from perf if
// possible, and otherwise from helper events that are not written to the trace.
static void follow_task_names(struct ftrace_session *session, bool has_births, bool has_renames,
			      const struct filters *filters)
{
	bool lacks_births = !is_complete(session, "task/task_newtask", has_births, filters);
	bool lacks_renames = !is_complete(session, "task/task_rename", has_renames, filters);
	if (!lacks_births && !lacks_renames)
		return;
	// perf would give the pids of our own namespace, and its ring must be read as it fills.
	if (tracefs_is_live(&session->controller->top) && !session->source->has_foreign_pids &&
	    !session->main.reads_on_demand &&
	    task_names_use_perf(session->task_names, session->config->tids_to_trace,
				session->config->n_tids_to_trace, lacks_births, lacks_renames))
		return;
	if (!has_births)
		add_helper_event(session, &session->main, "task", "task_newtask", false);
	if (!has_renames)
		add_helper_event(session, &session->main, "task", "task_rename", false);
}

// `events` are those that the session has asked for.
static void add_helper_events(struct ftrace_session *session, const struct strings *events,
			      const struct filters *filters)
{
	bool has_switches = strings_contain(events, "sched/sched_switch");
	bool has_births = strings_contain(events, "task/task_newtask");
	// With tids_to_trace, a reader can add up the time only of threads that it knows to be
	// traced, so it needs to see which are created.
	if (!has_births && has_switches && session->config->n_tids_to_trace) {
		add_helper_event(session, &session->main, "task", "task_newtask", true);
		has_births = true;
	}
	if (session->task_names)
		follow_task_names(session, has_births, strings_contain(events, "task/task_rename"),
				  filters);
	session->shows_new_tasks =
		!session->config->n_tids_to_trace &&
		is_complete(session, "sched/sched_switch", has_switches, filters);
	// Without the suspend event, a reader would count a suspend as CPU time. And on a clock
	// that stands still in a suspend, we need it to place later events.
	if ((has_switches || control_of(session)->clock.id != FTRACE_CLOCK_UNSPECIFIED) &&
	    !strings_contain(events, SUSPEND_GROUP "/" SUSPEND_EVENT))
		add_helper_event(session, &session->main, SUSPEND_GROUP, SUSPEND_EVENT, true);
	const struct ftrace_instance *top = session->markers.instance;
	if (top && top->control.clock.id != FTRACE_CLOCK_UNSPECIFIED)
		add_helper_event(session, &session->markers, SUSPEND_GROUP, SUSPEND_EVENT, false);
}

// Without times, or in a buffer of another boot, names cannot be placed among the events.
static void create_task_names(struct ftrace_session *session)
{
	const struct control *control = control_of(session);
	if (control->is_trial || control->read_only || control->clock.id == FTRACE_CLOCK_UNKNOWN ||
	    !source_session_has(session->source, "linux.process_stats"))
		return;
	session->task_names = task_names_create(
		&control->layout, session->main.wants_syscalls && control->layout.long_size == 8);
}

// Another program's filter stays in force in an instance that we did not make.
static void report_foreign_filter(struct ftrace_session *session, const char *event)
{
	struct control *control = control_of(session);
	AUTO_FREE char *path = xasprintf("events/%s/filter", event);
	if (session->main.instance->is_ours || control->is_trial ||
	    undo_has_file(&control->undo, path))
		return;
	AUTO_FREE char *filter = WAIT_FOR(control_current_filter(control, path));
	if (text_equal(filter, "0"))
		return;
	control->has_foreign_filters = true;
	outcomes_add(&session->source->outcomes, OUTCOME_FILTER, OUTCOME_LIMITED, event,
		     "another program has set %s/%s", control->fs.path, path);
}

// False if the event is not recorded.
static bool add_listed_event(struct ftrace_session *session, const char *event)
{
	const char *name = strchr(event, '/') + 1;
	AUTO_FREE char *group = xstrndup(event, (size_t)(name - 1 - event));
	if (text_equal(group, KPROBE_GROUP) || text_equal(group, KRETPROBE_GROUP))
		return false; // only the config's kprobe_events can ask for these

	struct plan_request request = { .encoding = ENCODING_MESSAGE };
	FOR_EACH(pattern, session->options->self_describe, session->options->n_self_describe)
		if (selection_matches(*pattern, group, name))
			request.encoding = ENCODING_SELF_DESCRIBED;
	struct failure err;
	if (session->config->disable_generic_events && !known_event_find(group, name)) {
		outcomes_add(&session->source->outcomes, OUTCOME_EVENT, OUTCOME_IGNORED, event,
			     "%s", "");
		return false;
	}
	if (add_event(session, group, name, request, &err) < 0) {
		ftrace_session_fail(session, OUTCOME_EVENT, event, &err);
		return false;
	}
	report_foreign_filter(session, event);
	return true;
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
	struct ftrace_instance *instance = session->main.instance;
	if (session->controller->is_trial) {
		if (kprobe_check(function, &err) < 0)
			ftrace_session_fail(session, OUTCOME_EVENT, what, &err);
	} else if (kprobe_define(&instance->definitions, &session->controller->top, function,
				 on_return, instance->tag, &name, &err) < 0 ||
		   add_event(session, group, name, request, &err) < 0) {
		ftrace_session_fail(session, OUTCOME_EVENT, what, &err);
	} else {
		strings_add(&session->kprobes, name);
	}
	job_lock_yield(&session->controller->lock);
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
		default: {
			AUTO_FREE char *what = xasprintf(KPROBE_GROUP "/%s", function);
			outcomes_add(&session->source->outcomes, OUTCOME_EVENT, OUTCOME_FAILED,
				     what, "it has no type");
		}
		}
	}
}

// Reports each self_describe pattern that matches no event of this kernel.
static void check_self_describe(struct ftrace_session *session)
{
	FOR_EACH(pattern, session->options->self_describe, session->options->n_self_describe) {
		AUTO(strings_deinit) struct strings matches = { 0 };
		AUTO_FREE char *what = xasprintf("self_describe %s", *pattern);
		if (!selection_add_pattern(&control_of(session)->fs, *pattern, &matches))
			report_missing(session, what, *pattern);
	}
}

static void list_events(struct ftrace_session *session, struct strings *events,
			struct filters *filters)
{
	const Pb__FtraceConfig *config = session->config;
	list_categories(session, events);
	FOR_EACH(pattern, config->ftrace_events, config->n_ftrace_events) {
		if (events->count > MAX_MATCHES) {
			AUTO_FREE char *what =
				xasprintf("ftrace_events from \"%.100s\" on", *pattern);
			outcomes_add(&session->source->outcomes, OUTCOME_EVENT, OUTCOME_FAILED,
				     what,
				     "those before it match more than %d events, repeats included",
				     MAX_MATCHES);
			break;
		}
		list_entry(session, *pattern, false, events, filters);
	}
	AUTO(strings_deinit) struct strings entries = { 0 };
	FOR_EACH(trigger, session->options->trigger, session->options->n_trigger)
		trigger_rule_list_events(*trigger, &entries);
	FOR_EACH(entry, entries.items, entries.count)
		list_entry(session, *entry, true, events, filters);
	if (session->lacks_printk)
		outcomes_add(&session->source->outcomes, OUTCOME_EVENT,
			     strings_contain(events, "ftrace/print") ? OUTCOME_ABSENT
								     : OUTCOME_FAILED,
			     "trace_printk", "another instance has options/trace_printk_dest");
	// trace_printk() writes bprint and bputs events. A config that asks for ftrace/print wants
	// those messages as well.
	if (strings_contain(events, "ftrace/print") && !config->disable_generic_events &&
	    !config->print_filter) {
		selection_add_pattern(&control_of(session)->fs, "ftrace/bprint", events);
		selection_add_pattern(&control_of(session)->fs, "ftrace/bputs", events);
	}
	// With this option the kernel follows each event with its stack.
	FOR_EACH(option, config->tracefs_options, config->n_tracefs_options)
		if (text_equal(or_empty((*option)->name), "stacktrace") &&
		    (*option)->state == PB__FTRACE_CONFIG__TRACEFS_OPTION__STATE__STATE_ENABLED)
			selection_add_pattern(&control_of(session)->fs, "ftrace/kernel_stack",
					      events);
	if (config->throttle_rss_stat)
		throttle_rss_stat(session, events);
	list_syscalls(session, events);
	list_function_graph(session, events);
}

static void load_strings(const struct subscriber *subscriber)
{
	// A read-only buffer is from another boot, whose strings had other addresses.
	if (!subscriber->instance || subscriber->instance->control.read_only)
		return;
	struct printk_formats *strings = translator_wanted_strings(subscriber->translator);
	if (strings)
		tracefs_load_strings(&subscriber->instance->control.fs, strings);
}

void ftrace_session_add_events(struct ftrace_session *session)
{
	AUTO(strings_deinit) struct strings events = { 0 };
	AUTO(filters_deinit) struct filters filters = { 0 };
	list_events(session, &events, &filters);
	check_self_describe(session);

	strings_sort(&events); // also removes repeats
	create_task_names(session);
	bool has_any = false;
	FOR_EACH(event, events.items, events.count) {
		if (!worker_is_cancelled() && apply_filters(session, *event, &filters))
			has_any |= add_listed_event(session, *event);
		job_lock_yield(&session->controller->lock);
	}
	add_kprobes(session);
	if (!control_of(session)->is_trial &&
	    (has_any || session->kprobes.count || ftrace_timeline_is_wanted(session)))
		add_helper_events(session, &events, &filters);
	if (session->config->n_ftrace_events && !has_any && !session->config->n_kprobe_events &&
	    !ftrace_timeline_is_wanted(session) && session->source->outcomes.count)
		outcomes_add(&session->source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT,
			     session->source->type->name, "none of its events can be recorded");

	load_strings(&session->main);
	load_strings(&session->markers);
	if (translator_lacks_compact_sched(session->main.translator))
		ftrace_session_ignore(
			session, "perfetto/compact_sched",
			"sched_switch has an unusual format, so it is written in full");
}
