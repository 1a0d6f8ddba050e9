// Events that we create: kprobes by function name, and Perfetto's two synthetic events.
//
// Definitions belong to the whole kernel, and removing one can wipe every instance's buffer. So
// they go into an undo log of their own, to be undone when nothing is being recorded.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ftrace/control/control.h"

#define KPROBE_GROUP "perfetto_kprobes"
#define KRETPROBE_GROUP "perfetto_kretprobes"
#define SYNTHETIC_GROUP "synthetic"

// Gives the name of the event, in one of the two groups above. The caller frees it.
int kprobe_define(struct undo_log *definitions, const struct tracefs *top, const char *function,
		  bool on_return, char **event_name, struct failure *err);

// Summed over all of the kernel's kprobes.
void kprobe_read_totals(const struct tracefs *top, uint64_t *hits, uint64_t *misses);

bool synthetic_is_known(const char *name);

// Defines a known synthetic event if need be, and holds the trigger that feeds it in one instance.
int synthetic_feed(struct undo_log *definitions, const struct tracefs *top, struct control *control,
		   const char *name, struct undo_refs *holds, struct failure *err);
