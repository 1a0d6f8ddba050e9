// Creates and removes tracefs instances. Each one that we create is in the journal while it exists.
#pragma once

#include "base/failure.h"
#include "ftrace/control/tracefs.h"

// Returns a name that no other instance has: traceferry-PID-RANDOM, followed by -OWNER unless
// `owner` is empty. The caller frees it.
char *tracefs_new_instance_name(const char *owner);
// True if the name is such a name, with that pid and that owner.
bool tracefs_is_instance_of(const char *name, pid_t pid, const char *owner);

// Fails with -EEXIST if the instance is there already.
int tracefs_make_instance(const struct tracefs *top, const char *name, struct failure *err);

// None of the instance's files may be open. A failure is logged.
void tracefs_remove_instance(const struct tracefs *top, const char *name);
