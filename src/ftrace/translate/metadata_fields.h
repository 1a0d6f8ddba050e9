// The threads, files and descriptors that the events of one read pass mention, for the data
// sources that look them up. Most repeats are left out, but not all.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/translate/plan.h"

enum metadata_kind {
	METADATA_TASK,	     // id: a thread
	METADATA_RENAME,     // id: a thread that has a new name
	METADATA_INODE,	     // id: an inode; owner: its device, as in st_dev
	METADATA_DESCRIPTOR, // id: a descriptor just opened; owner: the thread
};

struct metadata_item {
	uint64_t id, owner;
	enum metadata_kind kind;
};

// A zeroed struct is empty.
struct ftrace_metadata {
	struct metadata_item *items;
	size_t count, capacity;
	uint32_t recent[256]; // by hash, one more than an index into the items
};

void ftrace_metadata_deinit(struct ftrace_metadata *metadata);
void ftrace_metadata_clear(struct ftrace_metadata *metadata);

void ftrace_metadata_add_task(struct ftrace_metadata *metadata, uint32_t tid);
// Runs the plan's notes on one record.
void metadata_fields_collect(struct ftrace_metadata *metadata, const struct plan *plan,
			     const uint8_t *record, bool big_endian);
