// Works around a kernel bug in the fetch argument `@+N`, by which a uprobe reads a global at the
// file offset N. From Linux 4.20 until a recent fix, the kernel adds N twice. The fix goes to
// stable kernels too, so the release number does not tell, and we test the kernel on our own
// program.
#pragma once

#include "ftrace/control/tracefs.h"
#include "options.pb-c.h"

// Rewrites the arguments that read a global, so that the running kernel reads the right place.
// Fails if one of them cannot be expressed for this kernel.
int global_offsets_adapt(const struct tracefs *top, Pb__Probe *probe, struct failure *err);
