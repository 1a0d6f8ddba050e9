// Undoes what killed traceferry processes left in tracefs, by their journals (journal.h).
#pragma once

#include "ftrace/control/tracefs.h"

// Leaves alone the journals of living processes and of another tracefs, and deletes those of an
// earlier boot. Fails if the kernel will not undo a change yet; that change stays in its journal,
// and the next run tries again.
int recovery_run(const struct tracefs *top, struct failure *err);
