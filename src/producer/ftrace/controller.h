// What all ftrace sessions of a producer share: the instances in use, the events that we have
// defined, and the kernel's symbols. Between sessions it holds nothing open.
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "probe/install.h"
#include "producer/ftrace/atrace.h"
#include "producer/ftrace/instance.h"
#include "symbols/kallsyms.h"

struct ftrace_controller {
	uv_loop_t *loop;
	const char *tracefs_path;
	struct tracefs top; // open while there are instances
	struct undo_log definitions;
	struct probe_registry probes;
	struct atrace atrace;
	struct ftrace_instance *instances;
	struct kallsyms *symbols;
	bool retain_symbols;
};

// The path is borrowed; NULL means the usual places.
struct ftrace_controller *ftrace_controller_create(uv_loop_t *loop, const char *tracefs_path);
void ftrace_controller_destroy(struct ftrace_controller *controller);

// Finds or opens an instance. With `may_create`, makes it if need be, or gives -EOPNOTSUPP if this
// tracefs lets us make none. Whatever the outcome, ftrace_controller_tidy must follow in the end.
int ftrace_controller_instance(struct ftrace_controller *controller, const char *name,
			       bool may_create, struct ftrace_instance **out, struct failure *err);

// Gives back the instances that have no subscribers, and with the last of them everything else.
void ftrace_controller_tidy(struct ftrace_controller *controller);

// Loads hub->symbols, unless they are there. With `retain` they outlast the sessions.
int ftrace_controller_load_symbols(struct ftrace_controller *controller, bool retain,
				   struct failure *err);
