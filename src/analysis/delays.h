// The first pass of `explain`: finds the thread and the time that are to be explained.
//
// A thread is held up while it waits for a CPU, for another thread or in an uninterruptible sleep,
// while it is interrupted or its timer is late, and between page faults that follow each other
// closely. A delay is the stretch in which that outweighs the thread's own running the most.
//
// Sleeping until a timer or an interrupt is a rest, and ends a delay. So is waiting for a thread
// that rests, unless the waiting thread has woken that one first, or the wait is far longer than
// its others.
#pragma once

#include "analysis/filter.h"
#include "analysis/thread_choice.h"
#include "reader/reader.h"

enum {
	CLOSE_FAULTS_NS = 200000
};

enum window_reason {
	WINDOW_OF_DELAY,
	WINDOW_OF_NO_DELAY, // all that is known of the thread
	WINDOW_OF_OPTIONS,
	WINDOW_OF_SLICE,
	WINDOW_OF_TRIGGER,
};

struct delay_window {
	struct machine *machine;
	const struct thread *thread;
	uint64_t from, to;
	enum window_reason reason;
	char *name;	// of the slice or the trigger, or NULL; the caller frees it
	uint64_t roles; // a bit for each event_role that the machine's events have
	bool has_stacks, has_contexts, has_gaps; // anywhere in the trace
};

struct delays {
	struct event_consumer consumer;
	struct machine_delays **machines; // by their indexes; may have NULLs
	size_t machine_count;
	struct event_filter *filter; // only its `from` and `to` are used
	const char *slice;	     // may be NULL
};

// Both are borrowed. Give `consumer` to an event reader.
void delays_init(struct delays *delays, struct event_filter *filter, const char *slice);
void delays_deinit(struct delays *delays);

// After the last event. `thread` is a name or an id, or NULL. The window borrows from the reader.
int delays_choose(struct delays *delays, const struct trace_facts *facts, const char *thread,
		  struct delay_window *out, struct failure *err);
