// Walks the files of one device a step at a time, following no links and entering no other mounts.
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/string_list.h"

// Zero it, set the device, and add the roots to `pending`.
struct file_walk {
	uint64_t device;
	struct strings pending; // folders still to be read
	DIR *folder;
	char *folder_path;
};

struct walk_entry {
	uint64_t inode;
	bool is_folder;
	const char *folder, *name; // valid until the next step; the name of a folder itself is ""
};

void file_walk_deinit(struct file_walk *walk);

// False at the end.
bool file_walk_next(struct file_walk *walk, struct walk_entry *entry);

// Adds where the device is mounted.
void file_walk_find_mounts(uint64_t device, struct strings *mount_points);
