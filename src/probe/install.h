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
#include "symbols/elf_file.h"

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

// Checks that the probe's binary, module or kernel is the build that the probe was resolved for.
// For a uprobe, `elf` is left open on the binary. Whatever the outcome, elf_close must follow.
int probe_open_checked(const Pb__Probe *probe, struct elf_file *elf, struct failure *err);
// Writes the command of each site. Undoing `log`, unless that is NULL, removes the event. `path` is
// the binary's name for the kernel. After a failure, an event in `log` may have some of the sites.
int probe_define_sites(const struct tracefs *top, struct undo_log *log, Pb__Probe **sites,
		       size_t count, const char *event, const char *path, struct failure *err);
