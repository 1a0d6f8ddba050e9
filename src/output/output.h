// An output file at a path that the user has named.
//
// A regular file is written under a temporary name, and takes its own name only when it is
// committed, so a failed run leaves an existing file as it was. A device or a pipe is written in
// place, and "-" is standard output.
#pragma once

#include "base/failure.h"
#include "base/span.h"
#include "output/output_chain.h"

// Must not move while it is open.
struct output {
	int fd, folder_fd;
	char *path;
	const char *name;	   // within the folder; points into `path`
	char *temporary_name;	   // NULL when writing in place, and after the commit
	struct output_chain chain; // only from output_open_trace
};

// Opens a file for recorded data, which the caller writes to output->fd. The file is private, as
// from output_create_private. Call output_deinit whatever the outcome.
int output_open(struct output *output, const char *path, struct failure *err);

// The same for a trace, whose packets the caller writes to output->chain.sink.
int output_open_trace(struct output *output, const char *path,
		      const struct trace_encoding *encoding, struct failure *err);
// Writes out what the chain holds back. Fails if any write to the file has failed.
int output_flush_trace(struct output *output, struct failure *err);

// Syncs the file and renames it into place. A trace must have been flushed. After a failure, the
// file stays under its temporary name, which the message gives.
int output_commit(struct output *output, struct failure *err);

const char *output_name(const struct output *output); // for messages
// Closes the file, and removes it if it was never committed. Accepts a zeroed struct.
void output_deinit(struct output *output);

// Opens, writes and commits a file that holds no recorded data, and so need not be private. If it
// replaces a trusted user's file, it keeps that file's mode. Otherwise the umask decides.
int output_save(const char *path, struct span contents, struct failure *err);

// Creates a new file for recorded data, open for reading and writing. It has mode 0600, and under
// sudo belongs to the user who ran sudo. Returns the descriptor, or -1 with errno set.
int output_create_private(int folder_fd, const char *name);
