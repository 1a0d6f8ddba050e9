// Writes the files of a standing session: creating, syncing and finishing them, and charging the
// budget for them. All of it is for the jobs of the folder's worker.
//
//   trace_file_create --> NAME.partial --trace_file_finish--> NAME
//                              |                               ^
//                              +--a crash; trace_files_recover-+
//
// The writer holds a flock on a partial file, which tells it from one that a crash has left.
#pragma once

#include "output/trace_folder.h"

enum file_place {
	FILE_IN_PLACE,
	FILE_MOVED,
	FILE_REMOVED,
};

// Restores the last run's numbers and budget, finishes the files that a crash has left, and scans
// the directory.
void trace_files_recover(struct trace_folder *folder);

// The budget is charged before a write, so that a crash cannot give bytes back. The first function
// charges it with an upper bound. The second replaces those charges with what the open files have
// really taken, and so they must have been flushed.
void trace_files_prepay(struct trace_folder *folder, uint64_t bytes);
void trace_files_settle(struct trace_folder *folder);

// Appends the packets with which the next file will begin: the mark of its class, and its identity.
// They are never compressed. `trigger` may be NULL.
void trace_file_write_header(const struct trace_folder *folder, enum file_class class,
			     const char *trigger, struct buffer *trace);
// Creates the next file, from the class's reserve if there is one, and adds it to open_files.
int trace_file_create(struct trace_file **out, struct trace_folder *folder, enum file_class class,
		      const char *trigger, struct failure *err);
// What another program has done to the file or its directory.
enum file_place trace_file_place(const struct trace_file *file);
// Makes what has been flushed survive a power cut. Returns 0 or a negative errno.
int trace_file_sync(struct trace_file *file);
// Flushes the file, gives it its final name and frees the struct. What was written is kept even
// after a failure, but a file with only its header is removed. Unless `path` is NULL, *path is
// set to the file's path, for the caller to free, or to NULL if no file was safely kept.
int trace_file_finish(struct trace_file *file, char **path, struct failure *err);
// Removes the file and frees the struct.
void trace_file_discard(struct trace_file *file);
