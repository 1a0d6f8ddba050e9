// Creates and removes probes in the kernel, through kprobe_events and uprobe_events. `top` is the
// root of tracefs, since probes belong to no instance. A probe that has a build id is refused
// unless its binary, module or kernel is still of that build.
#pragma once

#include "base/string_list.h"
#include "ftrace/control/undo.h"
#include "probe/probe.h"

// Defines a probe that outlasts this process. If its event's name is taken, a number is added.
// `probe` is changed to say what the kernel was given.
int probe_install(const struct tracefs *top, Pb__Probe *probe, struct failure *err);
// `event` is GROUP/NAME. Fails while the event is enabled.
int probe_remove(const struct tracefs *top, bool is_user, const char *event, struct failure *err);

// The probes of one instance's sessions, which are in a group of their own. A zeroed struct is
// empty.
struct probe_registry {
	char *group;
	struct registered_probe *items;
	size_t count;
};

#define PROBE_STACK_FIELD "tf_stack"

// Defines the probe, unless an equal one is defined already, and sets `*event` to its name in the
// registry's group. The registry owns that name. With `with_stack`, the event also has the stack
// pointer, as PROBE_STACK_FIELD. Undoing `definitions` removes the probe from the kernel.
int probe_registry_define(struct probe_registry *registry, struct undo_log *definitions,
			  const struct tracefs *top, const Pb__Probe *probe, bool with_stack,
			  const char **event, struct failure *err);
// Frees only memory, so call it after the definitions have been undone.
void probe_registry_deinit(struct probe_registry *registry);
