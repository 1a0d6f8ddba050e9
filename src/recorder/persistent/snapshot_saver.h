// Writes one held snapshot into a session's folder.
//
// It reads the snapshot once to learn its size, has the quota make room, and reads it again into
// the file. If only a part can be had, the oldest events give way. If none can, or a write fails,
// it keeps the snapshot and tries again.
#pragma once

#include "output/trace_folder.h"
#include "recorder/persistent/snapshot.h"

struct snapshot_saver_handler {
	// An attempt has failed, and another will follow.
	void (*on_attempt_failed)(void *context, const char *error);
	// `path` is NULL if no file was kept, and `error` if all went well. It may destroy the
	// saver.
	void (*on_done)(void *context, const char *path, const char *error);
	void *context;
};

struct snapshot_saver;

// Takes the snapshot. `trailer` is a Trace, whose packets end the file; it is copied.
struct snapshot_saver *snapshot_saver_create(uv_loop_t *loop, struct snapshot *snapshot,
					     struct trace_folder *folder, enum file_class class,
					     struct span trailer,
					     struct snapshot_saver_handler handler);
void snapshot_saver_destroy(struct snapshot_saver *saver); // only after on_done

// Makes the current or the next attempt the last one. What that manages to write is kept.
void snapshot_saver_finish(struct snapshot_saver *saver);
