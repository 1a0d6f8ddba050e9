// Creates and removes probes in the kernel.
#pragma once

#include "base/string_list.h"
#include "ftrace/control/undo.h"
#include "probe/probe.h"
#include "symbols/elf_file.h"

// Opens a probe's binary, or for the kernel nothing, and checks that it is of the build that the
// probe was resolved for. Whatever the outcome, elf_close must follow.
int probe_open_binary(const Pb__Probe *probe, struct elf_file *elf, struct failure *err);

// Defines it for good, under its own name, or with a number added if that is taken.
int probe_install(const struct tracefs *top, Pb__Probe *probe, struct failure *err);
// `event` is GROUP/NAME.
int probe_remove(const struct tracefs *top, bool is_user, const char *event, struct failure *err);

// The probes of a producer's sessions, in a group of their own. A zeroed struct has none.
struct probe_registry {
	char *group;
	struct registered_probe *items;
	size_t count;
};

// Gives the name of the event, in the registry's group. Equal probes share one. With `with_stack`
// it has the stack pointer as PROBE_STACK_FIELD. The log's undo removes it.
int probe_registry_define(struct probe_registry *registry, struct undo_log *definitions,
			  const struct tracefs *top, const Pb__Probe *probe, bool with_stack,
			  const char **event, struct failure *err);
#define PROBE_STACK_FIELD "tf_stack"
// After that undo.
void probe_registry_deinit(struct probe_registry *registry);
