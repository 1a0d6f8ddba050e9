// The threads, files and descriptors that the events of one read pass mention. The ftrace source
// collects them, and the session's other data sources look them up. Most repeats are left out, but
// not all.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

enum metadata_kind {
	METADATA_TASK,	     // id: a thread
	METADATA_INODE,	     // id: an inode; owner: its device, as in st_dev
	METADATA_DESCRIPTOR, // id: a descriptor just opened; owner: the thread
};

struct metadata_item {
	uint64_t id, owner;
	enum metadata_kind kind;
};

enum task_update_kind {
	TASK_IS_STALE,	// what /proc has said of it may no longer hold
	TASK_HAS_ENDED, // and another has its id from now on
	TASK_IS_NEW,	// it has been created, or may have been renamed since
	TASK_IS_RENAMED,
	TASK_MAKES_CALLS, // its system calls are recorded, whose numbers depend on its program
};

// News of a thread, which /proc may no longer have when it is asked.
struct task_update {
	uint64_t time; // on the boot clock
	enum task_update_kind kind;
	uint32_t tid;
	uint32_t sibling; // of a new one: another thread of its process, or its own id
	bool is_in_trace; // an event of the trace says the same
	char name[16];
};

// A zeroed struct is empty.
struct ftrace_metadata {
	bool skips_descriptors;	     // nobody looks them up
	struct task_update *updates; // in order for each thread
	size_t update_count;
	struct metadata_item *items;
	size_t count, capacity;
	// A cache that finds repeats. Each entry is 0, or one more than the index of the latest
	// item with that hash.
	uint32_t recent[256];
};

void ftrace_metadata_deinit(struct ftrace_metadata *metadata);
// Empties both lists.
void ftrace_metadata_clear(struct ftrace_metadata *metadata);

// Adds an item without looking for a repeat, and returns the new count.
uint32_t ftrace_metadata_append(struct ftrace_metadata *metadata, struct metadata_item item);

// Adds an item unless the cache has it. This is inline because it runs for most events, and nearly
// always finds a repeat.
static ALWAYS_INLINE void ftrace_metadata_add(struct ftrace_metadata *metadata,
					      enum metadata_kind kind, uint64_t id, uint64_t owner)
{
	uint32_t *recent = &metadata->recent[(id + owner + 61 * (uint64_t)kind) %
					     ARRAY_SIZE(metadata->recent)];
	if (LIKELY(*recent)) {
		const struct metadata_item *last = &metadata->items[*recent - 1];
		if (LIKELY(last->id == id && last->owner == owner && last->kind == kind))
			return;
	}
	*recent = ftrace_metadata_append(metadata, (struct metadata_item){ id, owner, kind });
}

void ftrace_metadata_add_task(struct ftrace_metadata *metadata, uint32_t tid);
