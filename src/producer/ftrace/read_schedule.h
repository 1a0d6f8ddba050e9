// Decides when an instance is read: by a timer, at the kernel's watermark, or only on demand.
#pragma once

#include "producer/ftrace/instance_state.h"

void read_schedule_begin(struct ftrace_instance *instance);
// Applies the shortest period and the lowest watermark that any started session asks for.
void read_schedule_update(struct ftrace_instance *instance);
// Before the pipes are closed.
void read_schedule_end(struct ftrace_instance *instance);
