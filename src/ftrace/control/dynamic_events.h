// Events that we create: kprobes by function name, and Perfetto's two synthetic events.
//
// Definitions belong to the whole kernel, and removing one can wipe the buffer of each instance
// that has had it enabled. So they go into an undo log of their own, to be undone when those are
// closed.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ftrace/control/control.h"

#define KPROBE_GROUP "perfetto_kprobes"
#define KRETPROBE_GROUP "perfetto_kretprobes"
#define SYNTHETIC_GROUP "synthetic"

// Fails for a name that kprobe_define would refuse without asking the kernel.
int kprobe_check(const char *function, struct failure *err);
// Defines a probe, unless there is one with the same tag. Sets *event_name, which the caller frees,
// to its name in KPROBE_GROUP, or with `on_return` in KRETPROBE_GROUP.
int kprobe_define(struct undo_log *definitions, const struct tracefs *top, const char *function,
		  bool on_return, uint32_t tag, char **event_name, struct failure *err);
// Sums the hits and misses of the kprobes whose events have those names.
void kprobe_read_totals(const struct tracefs *top, const struct strings *names, uint64_t *hits,
			uint64_t *misses);

bool synthetic_is_known(const char *name);

// Defines a synthetic event unless it exists, and sets the histogram trigger that fires it in the
// control's instance. The trigger stays while `refs` has it. synthetic_is_known(name) must be true.
int synthetic_feed(struct undo_log *definitions, const struct tracefs *top, struct control *control,
		   const char *name, struct undo_refs *refs, struct failure *err);
