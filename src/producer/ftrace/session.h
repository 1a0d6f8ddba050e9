// The state of linux.ftrace in one session. ftrace_source.c owns it and drives it, with
// session_instance.c, session_events.c, session_timeline.c, session_probes.c and
// session_account.c each doing one part.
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
#include "producer/ftrace/task_names.h"
#include "producer/source.h"

// Is handed the pages that have a session's markers. The times are on the boot clock.
struct page_observer {
	void (*on_page)(void *context, uint32_t cpu, const uint8_t *page, uint64_t to_boot,
			bool is_behind);
	void (*on_gap)(void *context, uint64_t until);	// events before that time were overwritten
	void (*on_pass)(void *context, uint64_t until); // all earlier events have been handed over
	void *context;
	struct page_observer *next;
};

struct ftrace_session {
	// `markers` has an instance only if the session reads markers from the top level, beside
	// its own instance. Neither has one if the session was refused in its setup.
	struct subscriber main, markers;
	bool is_refused;
	struct timer *drain_timer; // ends a flush's wait, if no backlog or trigger is left
	uint32_t first_chunk;	   // of the part of a backlog that is being written
	bool shows_new_tasks;	   // its events mention each task from its start, and after an exec
	bool lacks_printk;	   // trace_printk() writes to another instance
	struct source *source;
	const Pb__FtraceConfig *config; // borrowed from the source, or frozen_config; never NULL
	Pb__FtraceConfig frozen_config;
	Pb__Options *options; // traceferry's own, parsed from legacy_config
	struct ftrace_controller *controller;
	struct pointer_policy pointers; // its symbols are borrowed from the controller

	struct undo_refs holds;	    // the changes to tracefs that this session depends on
	struct setup_report report; // for FtraceStats
	struct ftrace_stats start_stats;
	struct ftrace_metadata metadata; // of the current read pass
	struct strings kprobes;		 // the names of their events
	uint64_t kprobe_misses, kprobe_misses_at_start;
	size_t suggestion_count;	   // of the nearest name, for events that are missing
	struct session_timeline *timeline; // NULL if the session has none
	struct task_names *task_names;	   // NULL unless the session has linux.process_stats
	struct trigger *triggers;
	struct page_observer *marker_observers;
	struct buffer late_packets; // a Trace, whose packets go after the events of the next flush

	// The filters that we apply ourselves. The translator borrows them.
	struct print_filter print_filter;
	struct map syscalls; // the numbers of syscall_events, as keys
	struct syscall_filter sys_enter_filter, sys_exit_filter;
};

// The subscriber that gets the session's markers.
static inline struct subscriber *ftrace_session_marker_reader(struct ftrace_session *session)
{
	return session->markers.instance ? &session->markers : &session->main;
}

// Notes something that is not recorded. `kind` is an OUTCOME_*.
static inline void ftrace_session_fail(struct ftrace_session *session, int kind, const char *name,
				       const struct failure *why)
{
	outcomes_add(&session->source->outcomes, kind, OUTCOME_FAILED, name, "%s", why->message);
}

// Notes a setting that is not honoured, which costs no events.
static inline void ftrace_session_ignore(struct ftrace_session *session, const char *name,
					 const char *why)
{
	outcomes_add(&session->source->outcomes, OUTCOME_SETTING, OUTCOME_IGNORED, name, "%s", why);
}
