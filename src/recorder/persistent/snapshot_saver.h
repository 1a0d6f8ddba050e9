// Writes one held snapshot into a session's folder.
//
// The saver reads the snapshot once to learn its size, has the quota make room, and reads it again
// into the file. If only a part fits, the oldest events are left out. If nothing fits, or a write
// fails, the saver keeps the snapshot and tries again.
#pragma once

#include "output/trace_folder.h"
#include "recorder/persistent/snapshot.h"

struct snapshot_saver_handler {
	// An attempt has failed, and another will follow.
	void (*on_attempt_failed)(void *context, const char *error);
	// The last call, which may destroy the saver. `path` is NULL if no file was kept, and
	// `error` is NULL if all went well.
	void (*on_done)(void *context, const char *path, const char *error);
	void *context;
};

struct snapshot_saver;

// Takes the snapshot. `trailer` is a Trace whose packets end the file, and is copied.
struct snapshot_saver *snapshot_saver_create(uv_loop_t *loop, struct snapshot *snapshot,
					     struct trace_folder *folder, enum file_class class,
					     struct span trailer,
					     struct snapshot_saver_handler handler);
void snapshot_saver_destroy(struct snapshot_saver *saver); // only after on_done

// Makes the current or the next attempt the last one. Whatever that attempt writes is kept.
void snapshot_saver_finish(struct snapshot_saver *saver);
