// What process trees and renames outside of the events say about threads, each at its time.
//
// /proc is read a moment after the events that mention a thread. So a thread starts out as its
// first description has it, and later ones take effect when the events reach their times.
#pragma once

#include "reader/threads.h"

enum description_kind {
	DESCRIBES_THREAD,  // its process, and its name unless that is empty
	DESCRIBES_PROCESS, // its name
	DESCRIBES_RENAME,
	DESCRIBES_END, // the id is another thread's from now on
	DESCRIBES_32_BIT,
	DESCRIBES_64_BIT,
};

struct description {
	uint64_t time;
	uint32_t tid, pid;
	uint32_t order;	      // among all, as they were added
	uint32_t name_offset; // in `names`
	uint8_t name_size;
	uint8_t kind; // enum description_kind
};

// A zeroed struct is empty.
struct descriptions {
	struct description *items;
	size_t count, applied;
	struct buffer names;
	bool has_begun;
	uint64_t next_time; // descriptions_apply has nothing to do before it
};

void descriptions_deinit(struct descriptions *all);

// Takes a description's time, ids and kind. With `is_timed` it is kept for descriptions_apply.
// Otherwise, and past a limit, it only fills in what is unknown, at once.
void descriptions_add(struct descriptions *all, struct threads *threads,
		      struct description description, struct span name, bool is_timed);
// Applies those up to the time. `offset` is added to their own times.
void descriptions_apply(struct descriptions *all, struct threads *threads, uint64_t time,
			uint64_t offset);
