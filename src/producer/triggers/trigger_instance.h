// A small tracefs instance of a trigger's own, in which a single record wakes us. The session's
// buffers are not involved, so they can be read rarely or never.
//
//   trigger_instance_open, _enable..., _watch; later _stop and _close
//
// In a trial, only the filters are tested.
#pragma once

#include "base/loop.h"
#include "ftrace/control/guard.h"
#include "producer/triggers/trigger.h"

// A zeroed struct is closed.
struct trigger_instance {
	const struct trigger *trigger;
	char *name;
	struct control control;
	bool has_boot_clock;
	struct guard *guard;
	int fd; // its trace_pipe
	// Calls back when the instance has a record. Its owner pauses and resumes it.
	struct watch *watch;
	struct watch *guard_watch;
};

// Creates the instance. It is limited to the same threads as the session.
int trigger_instance_open(struct trigger_instance *instance, const struct trigger *trigger,
			  uint32_t buffer_kb, struct failure *err);
// `event` is GROUP/NAME, and `filter` may be NULL.
int trigger_instance_enable(struct trigger_instance *instance, const char *event,
			    const char *filter, struct failure *err);
// The same for an event that the kernel may lack. Then it gives -ENODATA, and names `option`.
int trigger_instance_require(struct trigger_instance *instance, const char *event,
			     const char *filter, const char *option, struct failure *err);
int trigger_instance_watch(struct trigger_instance *instance,
			   void (*on_record)(void *context, int events), void *context,
			   struct failure *err);
void trigger_instance_stop(struct trigger_instance *instance);
void trigger_instance_close(struct trigger_instance *instance);

// A record, as the kernel prints it. What the line does not tell is 0.
struct event_line {
	const char *comm; // NULL if it is not known
	uint32_t tid, cpu;
	uint64_t time;	  // on the boot clock; the present if the line does not tell
	const char *text; // the event's name and its fields
};

// Empties the instance. `handle` may be NULL. False if there was no record.
bool trigger_instance_read_lines(struct trigger_instance *instance,
				 void (*handle)(void *context, const struct event_line *line),
				 void *context);
