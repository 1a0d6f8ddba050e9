// Plans the events that have a Perfetto message, whose fields are matched by name.
//
// A kernel field for which the message has no place becomes an extra field of it, with a number
// that Perfetto skips. Each bundle describes the extra fields of its events, and also those of the
// message's own fields that a reader would otherwise misread.
#pragma once

#include "ftrace/translate/known_events.h"
#include "ftrace/translate/plan_builder.h"

// Adds the event's fields to the plan, and returns the event's field number in FtraceEvent.
uint32_t plan_message(struct builder *b, const struct known_event *known);
