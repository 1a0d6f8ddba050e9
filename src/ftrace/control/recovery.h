// Undoes what dead processes of ours left in tracefs, by their journals.
#pragma once

#include "ftrace/control/tracefs.h"

// Journals of living processes, and of another tracefs, are left alone. So is a change that the
// kernel will not take back yet, which is then a failure; the next run tries it again.
int recovery_run(const struct tracefs *top, struct failure *err);
