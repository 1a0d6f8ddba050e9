// Every change to tracefs goes through an undo log, which keeps the write that reverses it. Each
// step is also in the journal, so that it can be undone after the process was killed.
//
// Sessions share an instance, so a step has a reference count. An event that two sessions have
// enabled is disabled when the second one releases its reference.
#pragma once

#include <stddef.h>

#include "base/failure.h"
#include "base/worker.h"
#include "ftrace/control/tracefs.h"

struct undo_step;

// A zeroed struct is an empty log. It must not move while it has steps.
struct undo_log {
	struct undo_step *newest;
};

// One write to a tracefs file, and the write to the same file that reverses it.
struct change {
	const struct tracefs *fs; // must outlive the step
	const char *path;
	int mode; // O_TRUNC for a file that holds one value, O_APPEND for a list
	const char *text, *undo_text;
};

// One session's references to steps. A zeroed struct has none.
struct undo_refs {
	struct undo_step **steps;
	size_t count;
};

// If the log has a step for this change, adds a reference to it and returns true. For a file with
// one value, any step on the same file counts.
bool undo_share(struct undo_log *log, const struct change *change, struct undo_refs *refs);

// Makes the change, unless undo_share finds it. The change stays until its last reference is
// released, or, if `refs` is NULL, until undo_all.
int undo_apply(struct undo_log *log, const struct change *change, struct undo_refs *refs,
	       struct failure *err);

// Writes a file's one value, even if the log has changed that file before. The log keeps only the
// first `undo_text`; NULL stands for what the file holds now.
int undo_set(struct undo_log *log, const struct tracefs *fs, const char *path, const char *text,
	     const char *undo_text, struct failure *err);

// True if undo_set has changed the file.
bool undo_has_file(const struct undo_log *log, const char *path);
// Undoes now what undo_set did to a file, if anything.
void undo_file(struct undo_log *log, const char *path);

// Undoes each change whose last reference this was, and leaves `refs` empty. The caller holds
// the lock, which is yielded after each change.
void undo_refs_release(struct undo_refs *refs, struct job_lock *lock);

// Undoes every change, the newest first. All references must have been released. A write that
// fails is logged. The lock is yielded in the same way, unless it is NULL.
void undo_all(struct undo_log *log, struct job_lock *lock);
