// Plans the events that carry their own description, because Perfetto has no message for them or
// because the user asked for every field. Perfetto reads two forms:
//
//   dense        The event is a message like any other, and each bundle holds its descriptor.
//   old generic  The event is a GenericFtraceEvent, which repeats all names in every event.
#pragma once

#include "ftrace/translate/plan_builder.h"

// Adds the event's fields to the plan, and returns the event's field number in FtraceEvent.
uint32_t plan_self_described(struct builder *b);
