// A folder for a CTF trace, which takes its name only once it is complete. It replaces an empty
// folder or a trace that we wrote, and nothing else. Its path is checked by base/safe_path.h.
// A new folder has mode 0700.
#pragma once

#include "base/failure.h"

#define CTF_CPU_FILE "cpu_"
#define CTF_OTHER_FILE "tracks"

struct ctf_folder {
	int fd, parent_fd;
	char *path, *temporary_name;
	const char *name; // in the parent
};

int ctf_folder_open(struct ctf_folder *folder, const char *path, struct failure *err);
int ctf_folder_commit(struct ctf_folder *folder, struct failure *err);
// Removes the temporary folder unless it was committed. Accepts a failed open.
void ctf_folder_deinit(struct ctf_folder *folder);
