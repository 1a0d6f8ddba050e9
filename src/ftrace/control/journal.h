// Keeps on file what we have changed in tracefs (protos/journal.proto), so that after kill -9 the
// next start can undo exactly that. A process holds a lock on its file for as long as it lives.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/control/tracefs.h"

#define JOURNAL_SUFFIX ".journal"
#define JOURNAL_FOLDER_VARIABLE "TRACEFERRY_JOURNAL_DIR"

enum {
	JOURNAL_FORMAT_VERSION = 1
};

// Notes a write that would undo a change which is about to be made. An absolute path is outside of
// tracefs. Returns what journal_drop takes. Without a journal, that is logged once, and work goes
// on.
uint64_t journal_add_write(const struct tracefs *fs, const char *path, int mode, const char *text);
// The same for an instance's folder that is about to be created.
uint64_t journal_add_instance(const struct tracefs *top, const char *path);
// The change has been undone, or was not made after all.
void journal_drop(uint64_t id);
void journal_drop_instance(const char *path);

// For recovery: the folder, which is ours alone, or a negative errno.
int journal_open_folder(bool may_create, struct failure *err);
// Appends the fields that start a journal of this tracefs.
void journal_write_header(const struct tracefs *top, struct buffer *out);
