// From Linux 4.20 until a recent fix, a uprobe's `@+N` reads at twice N. The fix goes to stable
// kernels too, so the release does not tell, and we try it on ourselves.
#pragma once

#include "ftrace/control/tracefs.h"
#include "options.pb-c.h"

// Rewrites the arguments that read a global, so that the running kernel reads the right place.
int global_offsets_adapt(const struct tracefs *top, Pb__Probe *probe, struct failure *err);
