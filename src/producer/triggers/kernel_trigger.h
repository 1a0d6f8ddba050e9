// Activates a trigger of the service when a kernel event occurs.
//
// The event is enabled once more in a tiny instance of its own, where any record wakes us at once.
// So recording pays nothing for it, and its buffers can be read as rarely as before.
#pragma once

#include "ftrace/control/tracefs.h"
#include "options.pb-c.h"
#include "producer/source.h"

struct kernel_trigger;

// All three are borrowed.
int kernel_trigger_create(struct kernel_trigger **out, const struct source *source,
			  const struct tracefs *top, const Pb__Options__Trigger *rule,
			  struct failure *err);
// Activates the trigger now if the event has occurred, also within a second of the last time. For a
// stop, which must not overtake it.
void kernel_trigger_check(struct kernel_trigger *trigger);   // accepts NULL
void kernel_trigger_destroy(struct kernel_trigger *trigger); // accepts NULL
