// One session's use of ftrace, shared by the files that set it up and run it.
#pragma once

#include "config/options.h"
#include "data_source.pb-c.h"
#include "ftrace/control/stats.h"
#include "ftrace/translate/event_filter.h"
#include "options.pb-c.h"
#include "producer/ftrace/controller.h"
#include "producer/source.h"
#include "producer/triggers/kernel_trigger.h"

struct ftrace_session {
	struct subscriber subscriber; // first, so that its callbacks find the session
	struct source *source;
	const Pb__FtraceConfig *config;
	Pb__Options *options;
	struct ftrace_controller *controller;
	struct ftrace_instance *instance; // NULL once refused
	const struct kallsyms *symbols;

	struct holds holds;
	struct setup_report report;
	struct ftrace_stats start_stats;
	struct ftrace_metadata metadata;
	bool has_kprobes;
	struct session_timeline *timeline; // NULL if it has none
	struct kernel_trigger *triggers[OPTIONS_MAX_TRIGGERS];

	struct print_rule *print_rules;
	struct print_filter print_filter;
	struct map syscalls;
	struct syscall_filter syscall_filters[2]; // on entry, and on exit
};

// ftrace_settings.c: joins the session to its instance, and applies the settings that concern the
// whole of that. A failure refuses the session.
int ftrace_session_join(struct ftrace_session *session, struct failure *err);

// ftrace_events.c: plans and enables the events. What cannot be had goes into the report, and the
// rest is recorded.
void ftrace_session_add_events(struct ftrace_session *session);
