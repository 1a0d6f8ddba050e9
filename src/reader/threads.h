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

// NULL past the limit. The CPU matters only for thread 0.
struct thread *threads_add(struct threads *threads, uint32_t tid, uint32_t cpu);

static inline uint64_t thread_key(uint32_t tid, uint32_t cpu)
{
	return tid ? tid : (UINT64_C(1) + cpu) << 32;
}

static inline struct thread *threads_get(struct threads *threads, uint32_t tid, uint32_t cpu)
{
	struct thread *thread = map_get_pointer(&threads->by_id, thread_key(tid, cpu));
	return thread ? thread : threads_add(threads, tid, cpu);
}

// What lists of threads and descriptions of tracks say holds only where no event says otherwise.
// The pid may be 0, and the name empty.
void threads_fill_in(struct threads *threads, uint64_t tid, uint64_t pid, struct span name);
void threads_name_process(struct threads *threads, uint64_t pid, struct span name);

// Learns from a kernel event, and gives a compact switch the name that it lacks.
void threads_follow(struct threads *threads, struct event *event);
