// Creates and removes probes in the kernel, through kprobe_events and uprobe_events. `top` is the
// root of tracefs, since probes belong to no instance. A probe that has a build id is refused
// unless its binary, module or kernel is still of that build.
//
// One event can have several sites. They must be in one binary, and have arguments of the same
// names and types. None may have exits.
#pragma once

#include "base/string_list.h"
#include "ftrace/control/undo.h"
#include "probe/probe.h"

// Before Linux 5.4, an event has one site.
bool probe_events_have_sites(void);

// Defines an event that outlasts this process. If its name is taken, a number is added. The sites
// are changed to say what the kernel was given.
int probe_install(const struct tracefs *top, Pb__Probe **sites, size_t count, struct failure *err);
// `event` is GROUP/NAME. Fails while the event is enabled.
int probe_remove(const struct tracefs *top, bool is_user, const char *event, struct failure *err);
// The real path of a binary that uprobe_events lists, which may be by a link of probe_install's.
// Changes the text, and points into it.
char *probe_path_as_given(char *listed);

// The probes of one instance's sessions, which are in a group of their own. A zeroed struct is
// empty.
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
