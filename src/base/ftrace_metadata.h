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
	TASK_IS_STALE,	// what was read from /proc about the thread may be out of date
	TASK_HAS_ENDED, // from now on its id belongs to another thread
	TASK_IS_NEW,	// the thread has been created; `name` may be one that it took later
	TASK_IS_RENAMED,
	// The thread's system calls are recorded. Their numbers depend on whether it is 32-bit.
	TASK_MAKES_CALLS,
};

// A change to a thread. It carries the facts itself, since the thread may have left /proc by the
// time that it is looked up.
struct task_update {
	uint64_t time; // on the boot clock
	enum task_update_kind kind;
	uint32_t tid;
	uint32_t sibling; // for TASK_IS_NEW: another thread of its process, or else `tid`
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
