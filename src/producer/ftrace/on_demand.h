// Reads an instance only on demand. Until then its events stay in the kernel, which overwrites the
// oldest, and nothing wakes us.
//
//   kernel --take, at once--> backlog --translate, in parts--> subscribers
//
// A take swaps the kernel's two buffers, if it has two, and copies the pages into the backlog. A
// part has all CPUs' events of one stretch of time, so the service gets them as if they had been
// read all along, and can leave out the oldest. The service keeps the events of earlier takes,
// unless the kernel has overwritten events since.
#pragma once

#include "producer/ftrace/instance_state.h"

// These two create and free instance->on_demand. The pipes must be open, and the trace clock
// must count nanoseconds. The second accepts any instance.
void on_demand_begin(struct ftrace_instance *instance);
void on_demand_end(struct ftrace_instance *instance);

// The rest need instance->on_demand.

enum take_cause {
	// A clone is about to be made, so these events must not give way to newer ones.
	TAKE_FOR_TRIGGER,
	TAKE_FOR_CLONE,
};

// Takes what the kernel has, and starts the instance's backlog_timer.
void on_demand_take(struct ftrace_instance *instance, enum take_cause cause);
// Takes what the kernel has, and translates the whole backlog at once. `is_tracing` is as for
// instance_check_run.
void on_demand_read_all(struct ftrace_instance *instance, bool is_tracing);
// Checks the instance. After a new loss it also reads all events, to mark the loss among them.
void on_demand_check(struct ftrace_instance *instance);

// The time up to which the next part reaches, or 0 if there is no backlog. Accepts any instance.
uint64_t on_demand_next_part(const struct ftrace_instance *instance);
// True if the next part will have the service drop older data.
bool on_demand_has_overwritten(const struct ftrace_instance *instance);
void on_demand_translate_part(struct ftrace_instance *instance);

struct unread_events {
	uint64_t count;		 // includes those that were overwritten
	uint64_t complete_since; // no later event was overwritten; 0 if none was at all
};

struct unread_events on_demand_unread(const struct ftrace_instance *instance);
