// Walks the files of one device a step at a time, following no links and entering no other mounts.
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/string_list.h"

// To begin a walk, zero the struct, set the device, and add the root folders to `pending`.
struct file_walk {
	uint64_t device;	// as in st_dev
	struct strings pending; // folders still to be read
	DIR *folder;		// the one being read, or NULL
	char *folder_path;
};

struct walk_entry {
	uint64_t inode;
	bool is_folder;
	// Both are valid until the next step. For a folder, `folder` is its own path and `name` is
	// empty.
	const char *folder, *name;
};

void file_walk_deinit(struct file_walk *walk);

// Gives the next file or folder, or false at the end. Folders that cannot be read are skipped.
bool file_walk_next(struct file_walk *walk, struct walk_entry *entry);

// Adds the device's mount points to the list.
void file_walk_find_mounts(uint64_t device, struct strings *mount_points);
