// The state of linux.ftrace in one session. ftrace_source.c owns it and drives it, with
// session_instance.c, session_events.c and session_timeline.c each setting up one part.
//
//   ftrace_controller        one for the producer
//     +- ftrace_instance     one for each tracefs instance in use; reads the pages
//          +- subscriber     one for each session on that instance; part of an ftrace_session
//               +- translator    turns pages into FtraceEventBundle packets
//               +- timeline      turns pages into track events, if the options ask for any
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
	// This must be first, so that its callbacks can cast it to the session.
	struct subscriber subscriber;
	struct source *source;
	const Pb__FtraceConfig *config; // borrowed from the source; never NULL
	Pb__Options *options;		// traceferry's own, parsed from legacy_config
	struct ftrace_controller *controller;
	struct ftrace_instance *instance; // NULL if the session has been refused
	const struct kallsyms *symbols;	  // borrowed from the controller; may be NULL

	struct undo_refs holds;	    // the changes to tracefs that this session depends on
	struct setup_report report; // what could not be set up, for the trace
	struct ftrace_stats start_stats;
	struct ftrace_metadata metadata; // of the current read pass
	bool has_kprobes;
	struct session_timeline *timeline; // NULL if the session has none
	struct kernel_trigger *triggers[OPTIONS_MAX_TRIGGERS];

	// The filters that we apply ourselves. The translator borrows them.
	struct print_rule *print_rules;
	struct print_filter print_filter;
	struct map syscalls; // the numbers of syscall_events, as keys
	struct syscall_filter sys_enter_filter, sys_exit_filter;
};
