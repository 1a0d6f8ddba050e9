// What a trace has said so far about its threads and processes.
#pragma once

#include "base/map.h"
#include "reader/event.h"

enum {
	THREADS_MAX = 1 << 20,
	THREAD_NAME_MAX = 63,
	THREAD_COMM_MAX = 15, // the kernel cuts a name there
};

struct thread_name {
	char text[THREAD_NAME_MAX + 1]; // empty if unknown
	uint8_t size;
};

struct thread {
	uint32_t tid;
	uint32_t pid;		     // 0 if unknown
	uint32_t index;		     // counts the threads from 0
	const struct thread *leader; // its process's main thread; NULL if unknown
	bool was_seen;		     // in an event
	bool was_described;	     // by a description whose time has come
	bool is_newborn;	     // task_newtask has made it, and sched_process_fork may follow
	bool has_exited;
	bool is_dead;	     // a later event with its id is about another thread
	bool has_event_name; // an event has named it, so names from /proc are ignored
	bool is_32_bit;	     // it runs a 32-bit program on a 64-bit kernel
	int32_t open_call;   // the number of its system call plus 1, or 0
	struct thread_name name;
	struct thread_name name_at_switch; // when it was last switched in
	char *process_name;		   // of the process whose id is this tid; may be NULL
};

// A zeroed struct is empty.
struct threads {
	struct thread **items;
	size_t count;
	struct map by_id;
	bool is_full;
	bool has_renames;	 // the trace has renames, so an exec need not imply one
	unsigned kernel_version; // see task_states.h
};

void threads_deinit(struct threads *threads);

// Adds a thread, which takes over the id from any earlier thread. Returns NULL past THREADS_MAX.
// The CPU matters only for thread 0, because each CPU has an idle task with that id.
struct thread *threads_add(struct threads *threads, uint32_t tid, uint32_t cpu);

static inline uint64_t thread_key(uint32_t tid, uint32_t cpu)
{
	return tid ? tid : (UINT64_C(1) + cpu) << 32;
}

// For people: the thread's name, or failing that its process's. Empty if neither is known.
static inline const char *thread_label(const struct thread *thread)
{
	if (!thread)
		return "";
	return thread->name.size || !thread->process_name ? thread->name.text
							  : thread->process_name;
}

// Finds the thread, or adds it. Returns NULL past THREADS_MAX.
static inline struct thread *threads_get(struct threads *threads, uint32_t tid, uint32_t cpu)
{
	struct thread *thread = map_get_pointer(&threads->by_id, thread_key(tid, cpu));
	return LIKELY(thread && !thread->is_dead) ? thread : threads_add(threads, tid, cpu);
}

// Sets the thread's process and name where they are still unknown. This is for process trees and
// track descriptors, which must not override what events say. The pid may be 0, and the name empty.
void threads_fill_in(struct threads *threads, uint64_t tid, uint64_t pid, struct span name);
void threads_name_process(struct threads *threads, uint64_t pid, struct span name);

// Finds the latest thread with the id, dead or not, or adds one. NULL for an impossible id.
struct thread *threads_find(struct threads *threads, uint64_t tid);
void threads_set_process(struct threads *threads, struct thread *thread, uint64_t pid);
// For a name from /proc, which a name from an event overrides.
void thread_describe_name(struct thread *thread, struct span name);
// For a change of name, which is usually that of the program.
void thread_rename(struct thread *thread, struct span name);

// Updates the threads from a kernel event, and sets its `previous` and `next`. It also fills in the
// prev_comm that a compact sched_switch lacks.
void threads_follow(struct threads *threads, struct event *event);
