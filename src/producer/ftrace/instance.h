// One tracefs instance in use. Its sessions share the kernel's buffer: each page is read once, and
// handed to the translator of every session that has started.
//
// A read pass takes pages from each CPU in turn. A timer starts the passes, and so does the
// kernel's wake-up when a buffer fills to its watermark, buffer_percent. Or else the instance is
// read on demand: see on_demand.h.
#pragma once

#include "producer/ftrace/instance_state.h"

// Opens an instance that exists, and changes nothing in the kernel. `top` is borrowed.
int ftrace_instance_create(struct ftrace_instance **out, uv_loop_t *loop, const struct tracefs *top,
			   const char *name, struct failure *err);

// The instance must have no subscribers. These two wait, so they are for jobs. The first restores
// its settings. The second removes its probes, and yields the lock unless that is NULL.
void ftrace_instance_restore(struct ftrace_instance *instance);
void ftrace_instance_destroy(struct ftrace_instance *instance, struct job_lock *lock);

// A subscriber that has started must be stopped before it is removed. Removing it sets the filter
// of system calls anew, which is a change of events.
void ftrace_instance_add(struct ftrace_instance *instance, struct subscriber *subscriber);
void ftrace_instance_remove(struct subscriber *subscriber);
// A job changes the events of a claimed instance between these two, so that its writes are not
// taken for another program's. A subscriber cannot start before the second has been called once.
// Both accept NULL.
void ftrace_instance_begin_change(struct ftrace_instance *instance);
void ftrace_instance_end_change(struct ftrace_instance *instance);
// Sets the kernel's filter to the system calls that any subscriber wants.
void ftrace_instance_update_syscalls(struct ftrace_instance *instance);

// The first subscriber to start opens the pipes and switches tracing on. Only that can fail.
int ftrace_instance_start(struct subscriber *subscriber, struct failure *err);
// Hands the subscriber its last events. The last subscriber to stop switches tracing off.
void ftrace_instance_stop(struct subscriber *subscriber);
// Reads everything that was written before the call, and checks that nothing else is missing.
void ftrace_instance_read_all(struct ftrace_instance *instance);
// The same, but an instance that is read on demand is only checked.
void ftrace_instance_flush(struct ftrace_instance *instance);
