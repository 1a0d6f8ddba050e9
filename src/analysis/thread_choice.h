// Finds the threads that a user means by a name or an id.
#pragma once

#include "reader/facts.h"

struct chosen_thread {
	struct machine *machine;
	const struct thread *thread;
};

// A zeroed struct is empty.
struct chosen_threads {
	struct chosen_thread *items;
	size_t count;
};

void chosen_threads_deinit(struct chosen_threads *chosen);

// The kernel cuts a name at 15 bytes, so a longer one matches by its start.
bool thread_has_name(const struct thread *thread, const char *name);
// True if its main thread or its program has the name.
bool process_has_name(const struct thread *thread, const char *name);

// Lists the threads that have the id or the name, or failing that the main threads of the processes
// that have it. Threads that occur in events are preferred to those that are only described. If
// nothing matches, this fails with the nearest names.
int threads_choose(const struct trace_facts *facts, const char *wanted, struct chosen_threads *out,
		   struct failure *err);
// Fails with the list, if it has more than one.
int threads_require_one(const struct chosen_threads *chosen, const char *wanted,
			struct failure *err);
