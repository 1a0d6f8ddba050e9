// Puts names in place of the numbers in an event's fields, as the recorded kernel's print format
// has them: flags, enums, states and devices. It also names system calls, errnos and signals.
#pragma once

#include "reader/facts.h"

// A zeroed struct is ready for use.
struct field_names {
	struct map by_type; // from a machine's and a type's index to the rules for its fields
	struct buffer texts;
};

void field_names_deinit(struct field_names *names);

// Changes the values of the event. The texts last until the next call.
void field_names_apply(struct field_names *names, struct machine *machine, struct event *event);
