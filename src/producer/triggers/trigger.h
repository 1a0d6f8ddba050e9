// One trigger that the producer watches for a session: what each kind implements, and how it fires.
//
// To add a kind, give it a field in Options.Trigger, a trigger_type, and a row in triggers.c.
#pragma once

#include "producer/ftrace/session.h"

enum {
	// A trigger pauses after it has fired, so that a storm is one activation a second.
	TRIGGER_PAUSE_MS = 1000
};

struct trigger {
	const struct trigger_type *type;
	const Pb__Options__Trigger *rule; // NULL for that of TRACEFERRY_TRIGGER
	struct ftrace_session *session;
	void *state; // type->state_size bytes, zeroed before `create`
	// It is making packets for the snapshot, and starts the session's drain_timer when it is
	// done.
	bool is_busy;
	struct trigger *next;
};

// `create` and `destroy` run in jobs. `stop` and `destroy` are called even if `create` has failed.
struct trigger_type {
	size_t state_size;
	// In a trial it changes nothing. Gives -ENODATA if this kernel lacks something.
	int (*create)(struct trigger *trigger, struct failure *err);
	// Fires now for whatever has happened, even during a pause. May be NULL.
	void (*catch_up)(struct trigger *trigger);
	void (*stop)(struct trigger *trigger); // no callback of the loop may follow
	void (*destroy)(struct trigger *trigger);
};

extern const struct trigger_type event_trigger, marker_trigger, crash_trigger, pressure_trigger,
	slow_call_trigger, slow_marker_trigger, slow_wakeup_trigger;

// A TriggerCause. Numbers that are 0 are left out, except the CPU of a thread.
struct trigger_cause {
	const char *kind, *subject;
	const char *what; // the start of its text, to which the thread is added
	uint64_t time, duration, fault_address;
	uint32_t cpu, tid, pid; // the pid is looked up if it is 0
	const char *comm;	// likewise, if it is NULL
	uint32_t signal, percent;
	bool is_unfinished, has_fault_address, lacks_cpu;
};

static inline bool trigger_is_trial(const struct trigger *trigger)
{
	return trigger->session->controller->is_trial;
}

// Takes the session's events out of the kernel, if they wait there, before they are overwritten.
void trigger_keep_events(const struct trigger *trigger);
// Activates the service's trigger. Without a rule, the cause's subject is its name.
void trigger_fire(const struct trigger *trigger, const struct trigger_cause *cause);
