// What all ftrace sessions of a producer share: the instances in use, the events that we have
// defined, and the kernel's symbols. Between sessions the controller holds nothing open.
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "producer/ftrace/atrace.h"
#include "producer/ftrace/instance.h"
#include "producer/ftrace/live_symbols.h"
#include "producer/source.h"

struct ftrace_controller {
	uv_loop_t *loop;
	const char *tracefs_path;
	bool is_trial; // nothing is claimed, enabled or recovered
	// A job holds this while it uses the controller or changes tracefs.
	struct job_lock lock;
	struct tracefs top;	     // open while there are instances
	struct undo_log definitions; // removes the synthetic events that we have defined
	bool uses_synthetic;
	struct atrace atrace;
	struct ftrace_instance *instances;
	struct timer *backlog_timer;
	const struct source_host *host;
	size_t closing_count;	     // of instances that are no longer in that list
	struct live_symbols symbols; // loaded when a session needs them
	bool retain_symbols;
};

// Also undoes what killed processes of ours left in tracefs. The host is borrowed.
struct ftrace_controller *ftrace_controller_create(const struct source_host *host);
void ftrace_controller_destroy(struct ftrace_controller *controller);

// Opens controller->top, unless it is open. ftrace_controller_release_unused must follow.
int ftrace_controller_open(struct ftrace_controller *controller, struct failure *err);
// Finds an instance that is in use, or opens it. An empty name is the top level. With `may_create`,
// an instance that does not exist is created, and -EOPNOTSUPP means that this tracefs does not
// allow that.
int ftrace_controller_get_instance(struct ftrace_controller *controller, const char *name,
				   bool may_create, struct ftrace_instance **out,
				   struct failure *err);

// Restores and closes the instances that have no subscribers. If none remains, also removes our
// event definitions, closes tracefs, and frees the symbols unless they are retained.
void ftrace_controller_release_unused(struct ftrace_controller *controller);

// Loads controller->symbols, unless they are loaded already. With `retain` they stay in memory
// after the last session. The latest call decides that.
int ftrace_controller_load_symbols(struct ftrace_controller *controller, bool retain,
				   struct failure *err);
