// Turns the function entries and exits that LTTng-UST records into slices. They are named from the
// ELF files on this machine, where those are the ones that ran.
#pragma once

#include "convert/ctf/mapper_state.h"

// Sets the plan's role if plan->name is that of such an event.
void functions_plan(struct event_plan *plan);
// Returns false if the caller should write the event as a plain instant.
bool functions_write(struct mapper *mapper, const struct ctf_event *event);
