// What a trace has said so far about its threads and processes.
#pragma once

#include "base/map.h"
#include "reader/event.h"

enum {
	THREADS_MAX = 1 << 20,
	THREAD_NAME_MAX = 63,
};

struct thread_name {
	char text[THREAD_NAME_MAX + 1]; // empty if unknown
	uint8_t size;
};

struct thread {
	uint32_t tid;
	uint32_t pid;	// 0 if unknown
	uint32_t index; // counts the threads from 0
	bool was_seen;	// in an event
	struct thread_name name;
	char *process_name; // of the process whose id is this tid; may be NULL
};

// A zeroed struct is empty.
struct threads {
	struct thread **items;
	size_t count;
	struct map by_id;
	bool is_full;
};

void threads_deinit(struct threads *threads);

// Adds a thread, which takes over the id from any earlier thread. Returns NULL past THREADS_MAX.
// The CPU matters only for thread 0, because each CPU has an idle task with that id.
struct thread *threads_add(struct threads *threads, uint32_t tid, uint32_t cpu);

static inline uint64_t thread_key(uint32_t tid, uint32_t cpu)
{
	return tid ? tid : (UINT64_C(1) + cpu) << 32;
}

// Finds the thread, or adds it. Returns NULL past THREADS_MAX.
static inline struct thread *threads_get(struct threads *threads, uint32_t tid, uint32_t cpu)
{
	struct thread *thread = map_get_pointer(&threads->by_id, thread_key(tid, cpu));
	return thread ? thread : threads_add(threads, tid, cpu);
}

// Sets the thread's process and name where they are still unknown. This is for process trees and
// track descriptors, which must not override what events say. The pid may be 0, and the name empty.
void threads_fill_in(struct threads *threads, uint64_t tid, uint64_t pid, struct span name);
void threads_name_process(struct threads *threads, uint64_t pid, struct span name);

// Updates the threads from a kernel event. It also fills in the prev_comm that a compact
// sched_switch lacks.
void threads_follow(struct threads *threads, struct event *event);
