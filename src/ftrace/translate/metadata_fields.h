// The threads, files and descriptors that the events of one read pass mention, for the data
// sources that look them up. Most repeats are left out, but not all.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/translate/plan.h"

enum sighting_kind {
	SIGHTED_TASK,	    // id: a thread
	SIGHTED_RENAME,	    // id: a thread that has a new name
	SIGHTED_INODE,	    // id: an inode; owner: its device, as in st_dev
	SIGHTED_DESCRIPTOR, // id: a descriptor just opened; owner: the thread
};

struct sighting {
	uint64_t id, owner;
	enum sighting_kind kind;
};

// A zeroed struct is empty.
struct sightings {
	struct sighting *items;
	size_t count, capacity;
	uint32_t recent[256]; // by hash, one more than an index into the items
};

void sightings_deinit(struct sightings *sightings);
void sightings_clear(struct sightings *sightings);

void sightings_add_task(struct sightings *sightings, uint32_t tid);
// Runs the plan's notes on one record.
void sightings_note(struct sightings *sightings, const struct plan *plan, const uint8_t *record,
		    bool big_endian);
