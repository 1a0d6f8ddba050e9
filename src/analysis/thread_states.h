// The state of each thread over time, which `report`, `diff` and `explain` share. schedule.c tells
// of each change, and this sums the periods between them and passes them on.
//
//              switch in               switch out, runnable
//   WOKEN ----------------> RUNNING <----------------------> PREEMPTED
//     ^                        |          switch in
//     | waking                 | switch out
//     +---- SLEEPING, BLOCKED <+
//
// A period is UNKNOWN if the event that ends it may be among missing ones.
#pragma once

#include "analysis/filter.h"
#include "reader/threads.h"

enum thread_state {
	STATE_UNKNOWN,
	STATE_RUNNING,
	STATE_WOKEN,	 // it waits for a CPU
	STATE_PREEMPTED, // likewise
	STATE_SLEEPING,
	STATE_BLOCKED, // an uninterruptible sleep
	STATE_COUNT
};

// Priorities are the kernel's: the lower the number, the higher the priority.
enum {
	NO_PRIORITY = INT16_MAX,
	FIRST_FAIR_PRIORITY = 100, // those below are real-time
	DEFAULT_PRIORITY = 120,
};

// Who has woken a thread.
struct waker {
	const struct thread *thread; // that was running; NULL if unknown
	bool is_interrupt;	     // the waker was an interrupt of that thread
};

struct thread_status {
	uint64_t since;
	uint64_t epoch; // in which the state began
	uint8_t state;	// enum thread_state
	uint16_t cpu;	// where it runs or waits, or has run last; NO_CPU if unknown
	int16_t priority;
	bool is_new;	   // the trace has its creation or its exec
	bool has_wake_up;  // it has been woken, and has not run since
	uint64_t woken_at; // the time of that wake-up
	struct waker waker;

	uint64_t totals[STATE_COUNT];
	uint64_t wake_ups, latency_total, latency_max;
};

struct state_period {
	const struct thread *thread;
	enum thread_state state, next_state;
	uint64_t start, end;
	uint16_t cpu;
	int16_t priority;
	const struct event *cause; // of its end; NULL if it is only cut there
};

struct state_observer {
	void (*take)(struct state_observer *observer, const struct state_period *period);
};

// Set the first three members, and zero the rest.
struct thread_states {
	uint64_t start;			 // no earlier time counts in the totals
	struct event_filter *filter;	 // chooses the threads and CPUs that count; may be NULL
	struct state_observer *observer; // may be NULL
	struct thread_status *items;	 // by the threads' indexes
	size_t count;
	uint64_t epoch; // counts the gaps, after which no thread is known to be waiting
};

void thread_states_deinit(struct thread_states *states);

// The slow path of thread_states_of.
void thread_states_grow(struct thread_states *states, size_t count);

// The result lasts until the next call.
static inline struct thread_status *thread_states_of(struct thread_states *states,
						     const struct thread *thread)
{
	if (UNLIKELY(states->count <= thread->index))
		thread_states_grow(states, thread->index + (size_t)1);
	return &states->items[thread->index];
}

static inline enum thread_state thread_states_now(const struct thread_states *states,
						  const struct thread_status *status)
{
	bool holds = status->state == STATE_RUNNING || status->epoch == states->epoch;
	return holds ? status->state : STATE_UNKNOWN;
}

static inline bool state_is_runnable(enum thread_state state)
{
	return state == STATE_WOKEN || state == STATE_PREEMPTED;
}

// Ends the thread's period, and begins one of that state. Returns the thread's status.
struct thread_status *thread_states_enter(struct thread_states *states, const struct thread *thread,
					  enum thread_state state, uint64_t time,
					  const struct event *cause);
// Ends its period, and begins another of the same state.
void thread_states_cut(struct thread_states *states, const struct thread *thread, uint64_t time);
