// The kernel's filters of events. `event` is GROUP/NAME. If a filter is refused, the message has
// the kernel's explanation, and for a field that the event lacks, the nearest that it has.
#pragma once

#include "base/failure.h"
#include "ftrace/control/tracefs.h"

// Sets the filter of an event that has none.
int filter_set(const struct tracefs *fs, const char *event, const char *filter,
	       struct failure *err);
// Finds out whether filter_set would fail. The kernel is asked in an instance that exists only for
// the moment. Where none can be made, only the names of the fields are checked.
int filter_test(const struct tracefs *top, const char *event, const char *filter,
		struct failure *err);
