// Keeps two traceferry processes from reading one buffer. Whoever records in an instance holds a
// flock on its folder, which the kernel releases however that process ends.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "ftrace/control/tracefs.h"

// Sets *fd to a descriptor that holds the claim, or to -1 where folders cannot be opened. If
// another process has the claim, fails with -EBUSY and names that process.
int claim_take(const struct tracefs *fs, int *fd, struct failure *err);
bool claim_is_taken(const struct tracefs *fs);
