// The probes of one instance's sessions, which are in a group of their own. Sessions share an event
// if they define the same probe.
#pragma once

#include "ftrace/control/undo.h"
#include "probe/probe.h"

// A zeroed struct is empty.
struct probe_registry {
	char *group;
	struct registered_probe *items;
	size_t count;
};

// Defines an event, unless an equal one is defined already, and sets `*event` to its name in the
// registry's group. The registry owns that name. Undoing `definitions` removes the event.
int probe_registry_define(struct probe_registry *registry, struct undo_log *definitions,
			  const struct tracefs *top, const Pb__Probes *sites, const char **event,
			  struct failure *err);
// Frees only memory, so call it after the definitions have been undone.
void probe_registry_deinit(struct probe_registry *registry);
