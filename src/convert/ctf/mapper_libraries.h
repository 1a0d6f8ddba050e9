// Turns LTTng-UST's events of the dynamic loader into what our own recordings have: instants on a
// thread's "Libraries" track, with the same arguments. Also keeps each process's list of files.
#pragma once

#include "convert/ctf/mapper_state.h"

// Sets the plan's role and subtype if plan->name is that of such an event.
void libraries_plan(struct event_plan *plan);
// Returns false if the caller should write the event as a plain instant.
bool libraries_write(struct mapper *mapper, const struct ctf_event *event);
// A load is held back until its build id and debug link have come. This writes the loads that are
// earlier than `before`, and returns the time of the earliest one left, or UINT64_MAX.
uint64_t libraries_flush(struct mapper *mapper, uint64_t before);
