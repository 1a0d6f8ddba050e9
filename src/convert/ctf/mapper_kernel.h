// Turns LTTng's kernel events into the ftrace events that Perfetto builds its scheduling and
// interrupt tracks from, and its system calls into slices.
#pragma once

#include "convert/ctf/mapper_state.h"

// Reads the trace's environment into `stream`. The first kernel trace also gives the system info.
void kernel_begin_trace(struct mapper *mapper, struct ctf_stream *stream, const bt_trace *trace);

// The next three functions take events of a kernel stream that has a CPU.

// Fills in the plan for the event's class. plan->name must be set.
void kernel_plan(struct mapper *mapper, const struct ctf_event *event, struct event_plan *plan);
// Carries out the plan's thread_update, which may change the event's thread.
void kernel_update_threads(struct mapper *mapper, struct ctf_event *event);
// Returns false if the caller should write the event as a plain instant.
bool kernel_write(struct mapper *mapper, const struct ctf_event *event);

// The result is valid until the next call.
struct kernel_cpu *kernel_cpu(struct mapper *mapper, uint32_t cpu);
// Writes the CPU's bundle, if it has events or a loss.
void kernel_flush(struct mapper *mapper, uint32_t cpu);
