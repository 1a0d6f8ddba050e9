// Writes one held snapshot into a session's folder.
//
// The saver reads the snapshot once to learn its size, has the quota make room, and reads it again
// into the file. If only a part fits, the oldest events are left out. If nothing fits, or a write
// fails, the saver keeps the snapshot and tries again. Only if it is the budget that has no room is
// the snapshot given up, since it would hold its memory until the next day.
#pragma once

#include "account/verdict.h"
#include "output/trace_folder.h"
#include "recorder/snapshot.h"
#include "recorder/snapshot_cause.h"

// All of it is borrowed.
struct snapshot_result {
	const char *path;  // NULL if no file was kept
	const char *error; // NULL if all went well; both are set for a file that is incomplete
	const struct verdict *verdict; // on the file; NULL if there is none
	struct items withheld;	       // what the budget has kept out of the file
	bool is_withheld;	       // the budget has kept out the whole snapshot
};

struct snapshot_saver_options {
	uv_loop_t *loop;
	struct trace_folder *folder;
	struct worker *worker; // the folder's
	enum file_class class;
	enum urgency urgency;
	const char *trigger; // lasts until on_done
	// An attempt has failed, and another will follow.
	void (*on_attempt_failed)(void *context, const char *error);
	snapshot_waiter *on_done; // the last call, which may destroy the saver
	void *context;
};

struct snapshot_saver;

// Takes the snapshot. `trailer` is a Trace whose packets follow the clone's, and is copied.
struct snapshot_saver *snapshot_saver_create(struct snapshot *snapshot, struct span trailer,
					     const struct snapshot_saver_options *options);
void snapshot_saver_destroy(struct snapshot_saver *saver); // only after on_done

// Makes the current or the next attempt the last one. Whatever that attempt writes is kept.
void snapshot_saver_finish(struct snapshot_saver *saver);
