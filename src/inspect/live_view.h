// Prints a trace while it is being recorded, for `traceferry watch`.
#pragma once

#include "inspect/printer.h"

// Reads the trace until it ends, prints its events to standard output, and logs what was lost.
// Returns false after a failure, which it has logged; a closed output is none.
bool live_view_run(int trace_fd, enum line_style style);
