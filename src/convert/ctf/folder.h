// The output folder of a CTF trace. It is written under a temporary name, and takes its own name
// only once it is complete. It may replace an empty folder or a trace that we wrote, and nothing
// else. base/safe_path.h checks the path. A new folder has mode 0700.
#pragma once

#include "base/failure.h"

// The names of stream files. The first is followed by the CPU's number.
#define CTF_CPU_FILE "cpu_"
#define CTF_OTHER_FILE "tracks"

struct ctf_folder {
	int fd; // of the temporary folder, in which the caller creates the files
	int parent_fd;
	char *path;
	const char *name;     // the final name in the parent; points into `path`
	char *temporary_name; // NULL once committed
};

int ctf_folder_open(struct ctf_folder *folder, const char *path, struct failure *err);
int ctf_folder_commit(struct ctf_folder *folder, struct failure *err);
// Removes the temporary folder unless it was committed. Accepts a failed open.
void ctf_folder_deinit(struct ctf_folder *folder);
