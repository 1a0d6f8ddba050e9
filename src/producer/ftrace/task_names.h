// Follows the creation and renaming of tasks, whatever events a session has chosen, so that a task
// has its right name even if it is gone before /proc can be asked.
//
// The changes come from task_newtask and task_rename where the session has them, and otherwise from
// perf's records, which take no room in the session's buffer and are no part of its losses. What
// the trace does not say is kept here until an event of the session mentions the task, and then
// goes to linux.process_stats. So tasks that the trace never shows cost it nothing.
#pragma once

#include "base/ftrace_metadata.h"
#include "ftrace/control/tracefs.h"
#include "ftrace/translate/event_filter.h"

struct task_names;

// With `has_calls`, the updates include TASK_MAKES_CALLS.
struct task_names *task_names_create(const struct page_layout *layout, bool has_calls);
void task_names_destroy(struct task_names *names); // accepts NULL

// Follows those threads and their children, or all if there are none. False if the kernel refuses:
// the two events then have to be enabled, although not requested.
bool task_names_use_perf(struct task_names *names, const uint32_t *tids, size_t tid_count,
			 bool for_births, bool for_renames);

// If the format is one of the two events, returns the filter that its plan must have, and else
// NULL.
const struct event_filter *task_names_filter(struct task_names *names,
					     const struct event_format *format, bool is_requested);

// Call this before task_names_end_pass if the events have waited in the kernel. Their tasks may
// have been renamed unseen, and those that have exited are looked up in the kernel's
// saved_cmdlines.
void task_names_expect_old_events(struct task_names *names, const struct tracefs *top);
// `to_boot` puts the times of the pass's records on the boot clock.
void task_names_begin_pass(struct task_names *names, uint64_t to_boot);
// Adds updates for the tasks that the metadata mentions, and for those that have changed. None is
// earlier than `read_until`, unless its event was read in this pass.
void task_names_end_pass(struct task_names *names, struct ftrace_metadata *metadata,
			 uint64_t read_until);
