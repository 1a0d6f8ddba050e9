// Each long-running process permanently gives up the capabilities that its job does not need.
// docs/security.md lists what is kept. A process never gains a capability here, and a failure is
// logged.
#pragma once

#include "ftrace/control/tracefs.h"

// `tracefs_path` is NULL to look in the usual places.
void capabilities_keep_for_producer(const char *tracefs_path);

// For the service and `record`, which write traces wherever root says, and under sudo give
// them to the user who ran sudo.
void capabilities_keep_for_files(void);

// For the process of the standing sessions, which also applies file_group, status_group and nice.
void capabilities_keep_for_standing(const struct tracefs *top); // accepts NULL
