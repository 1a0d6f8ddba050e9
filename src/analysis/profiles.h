// Sums a trace's sampled stacks, apart for each thing that was sampled: by function, and as a call
// tree. A function is known by its name, and one without a name by its file.
#pragma once

#include "reader/event.h"
#include "reader/stack_table.h"

enum {
	PROFILES_MAX = 64,
	PROFILE_MAX_CALLS = 1 << 22, // nodes of the tree; further ones count as their callers
};

struct profile_function {
	char *name, *file;
	uint64_t own, total;
	uint64_t stamp; // of the last stack that has added to `total`
};

// The children of the root are processes.
struct call_node {
	const char *name;
	uint32_t parent, first_child, next_sibling; // indexes; 0 is the root, which also means none
	uint64_t own, total, own_samples;
};

struct profile {
	char *name;
	bool is_time, is_wait; // as in a sampled_stack
	uint64_t samples, total, cut_samples;
	uint64_t idle; // the weight of idle CPUs, which is not in the others

	// profiles_finish makes these. The functions have the largest `own` first, and siblings the
	// largest `total`.
	struct profile_function *functions;
	struct call_node *calls;
	size_t function_count, call_count;

	struct map by_stack; // from a process's name and a stack to an index into `stacks` plus 1
	struct stack_sum *stacks;
	size_t stack_count;
};

// A zeroed struct is empty.
struct profiles {
	struct profile *items;
	size_t count;
	const struct stack_table *table;
	struct string_table processes; // names, each with its NUL
};

void profiles_deinit(struct profiles *profiles);
// For an event that has a stack.
void profiles_add(struct profiles *profiles, const struct event *sample);
// Unless it `keeps_recursion`, a function that calls itself is one node of the tree.
void profiles_finish(struct profiles *profiles, bool keeps_recursion);
