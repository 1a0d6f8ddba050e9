// An output file that takes its name only once it is complete, so a failed run leaves an existing
// file as it was. "-" is standard output; a device or pipe is written in place.
#pragma once

#include "base/failure.h"
#include "base/span.h"

struct output {
	int fd, folder_fd;
	char *path;
	const char *name;     // in that folder
	char *temporary_name; // NULL when writing in place
};

// For recorded data. The file is private, as from output_create_private.
int output_open(struct output *output, const char *path, struct failure *err);

// Syncs the file and renames it into place. If that fails, the file stays under its temporary name,
// which the message gives.
int output_commit(struct output *output, struct failure *err);

// Removes the temporary file unless it was committed. Accepts a failed output_open.
void output_deinit(struct output *output);

// All three steps, for contents that are ready and are no recorded data. The mode is that of our
// own file that it replaces, or else follows the umask.
int output_save(const char *path, struct span contents, struct failure *err);

// Creates a new file for recorded data, open for reading and writing: with mode 0600, and under
// sudo owned by the user who ran it. Gives the descriptor, or -1 with errno set.
int output_create_private(int folder_fd, const char *name);
