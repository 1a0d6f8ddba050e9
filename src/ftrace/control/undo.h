// Every change to tracefs goes through an undo log, which knows the write that takes it back.
#pragma once

#include <stddef.h>

#include "base/failure.h"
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

// The changes that one session depends on. A zeroed struct holds none.
struct undo_refs {
	struct undo_step **steps;
	size_t count;
};

// If the log has a step for this change, adds a hold on it and returns true. For a single value,
// any step on the same file counts.
bool undo_share(struct undo_log *log, const struct change *change, struct undo_refs *holds);

// Makes the change, unless undo_share finds it. It stays until its last hold is released, or, if
// `holds` is NULL, until undo_all.
int undo_apply(struct undo_log *log, const struct change *change, struct undo_refs *holds,
	       struct failure *err);

// Writes a single value even if it was set before. The log keeps the first `undo_text`, which if
// NULL is what the file holds now.
int undo_set(struct undo_log *log, const struct tracefs *fs, const char *path, const char *text,
	     const char *undo_text, struct failure *err);

// Takes back, now, what undo_set did to a file.
void undo_file(struct undo_log *log, const char *path);

void undo_refs_release(struct undo_refs *holds);

// Takes back every change, the newest first. All holds must have been released.
void undo_all(struct undo_log *log);
