// Keeps on file what this process has changed in tracefs, so that after kill -9 the next start can
// undo exactly that (recovery.h). The file, PID-RANDOM.journal, is one Journal message of
// protos/journal.proto, which grows by appending fields:
//
//   +---------------------------------+----------+----------+----------+----------+----
//   | version, boot id, device, inode | change 1 | change 2 | undone 1 | change 3 | ...
//   +---------------------------------+----------+----------+----------+----------+----
//     which tracefs, in which boot      here, changes 2 and 3 are in force
//
// A change holds the write that reverses it. It is appended before the change is made, so a last
// field that is cut short stands for nothing. The file exists only while a change is in force, and
// is rewritten when undone changes make up most of it. Its owner holds a flock on it, so a journal
// that can be locked is that of a dead process.
//
// A journal that cannot be written does not stop tracing: the failure is logged once.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/control/tracefs.h"

#define JOURNAL_SUFFIX ".journal"
#define JOURNAL_FOLDER_VARIABLE "TRACEFERRY_JOURNAL_DIR"

enum {
	JOURNAL_FORMAT_VERSION = 1
};

// Records the write that would undo a change which is about to be made, and returns the change's
// id. `path` is relative to `fs`, or absolute for a file outside of tracefs.
uint64_t journal_add_write(const struct tracefs *fs, const char *path, int mode, const char *text);

// Records an instance's folder that is about to be created, and returns the change's id.
uint64_t journal_add_instance(const struct tracefs *top, const char *path);

// Both record that a change has been undone, or was not made after all.
void journal_drop(uint64_t id);
void journal_drop_instance(const char *path);

// Returns a descriptor of the journals' folder, or a negative errno. A folder that other users can
// write to is refused.
int journal_open_folder(bool may_create, struct failure *err);

// Appends the fields that start a journal of this tracefs.
void journal_write_header(const struct tracefs *top, struct buffer *out);

// For a child of fork that has closed its parent's descriptors. It gets a journal of its own.
void journal_disown(void);
