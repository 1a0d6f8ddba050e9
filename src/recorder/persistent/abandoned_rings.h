// Reads what a dead or stalled producer has left in the kernel for a flight recorder.
#pragma once

#include <sys/types.h>

#include "recorder/persistent/standing_plan.h"

// Appends the events to a Trace: the newest, as many as the session's buffers would hold. Reading
// erases them in the kernel.
void abandoned_rings_read(const struct tracefs *top, const struct standing_plan *plan,
			  pid_t producer, struct buffer *trace);
