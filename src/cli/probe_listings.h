// The listings of `traceferry probe`: --list, --functions, --markers and --vars. Each prints a
// table to standard output, logs its own failure, and returns an exit status.
#pragma once

#include "ftrace/control/tracefs.h"
#include "probe/target.h"

int probe_list_existing(const struct tracefs *top, const char *pattern, bool as_json);
int probe_list_functions(struct target_name name, const char *pattern, bool as_json);
// `name` must be a program or a library.
int probe_list_markers(struct target_name name, const char *pattern, bool as_json);
int probe_list_variables(struct target_name name, const char *location, bool as_json);
