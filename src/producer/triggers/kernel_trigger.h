// Activates a trigger of the service when a kernel event occurs.
//
// The event is enabled a second time, in a tiny tracefs instance of its own where a single record
// wakes us. The session's own buffers are not involved, so they can still be read rarely.
#pragma once

#include "ftrace/control/tracefs.h"
#include "options.pb-c.h"
#include "producer/source.h"

struct kernel_trigger;

// `source`, `top` and `rule` are borrowed, and must outlive the trigger. Fails if no instance can
// be made, or if the kernel refuses the filter. Gives -ENODATA if it lacks the rule's event.
int kernel_trigger_create(struct kernel_trigger **out, const struct source *source,
			  const struct tracefs *top, const Pb__Options__Trigger *rule,
			  struct failure *err);
// The same for the events of TRACEFERRY_TRIGGER, each of which has a trigger's name. Those activate
// only the source's own session.
int kernel_trigger_create_for_markers(struct kernel_trigger **out, const struct source *source,
				      const struct tracefs *top, const struct strings *events,
				      struct failure *err);
void kernel_trigger_destroy(struct kernel_trigger *trigger); // accepts NULL

// Finds out whether kernel_trigger_create would fail for the rule's event or filter.
int kernel_trigger_test(const struct tracefs *top, const Pb__Options__Trigger *rule,
			struct failure *err);
// Ends the watch. With `takes_late_event`, first activates the trigger if its event has occurred,
// ignoring the limit of one activation a second. Accepts NULL.
void kernel_trigger_stop(struct kernel_trigger *trigger, bool takes_late_event);
