// Room on a disk that is set aside for a file to come, so that no other program can take it.
//
// It is a file without a name, whose blocks are allocated. It later becomes that file, so the
// blocks are never free in between. Nothing is left behind if the process dies.
#pragma once

#include <stdint.h>
#include <sys/types.h>

// A zeroed struct holds nothing. So does one on a file system without O_TMPFILE or fallocate.
struct disk_reserve {
	int fd; // valid if `size` is not 0
	uint64_t size;
};

void disk_reserve_deinit(struct disk_reserve *reserve);

// Grows it to that size, or else leaves it as it is. `mode` is that of the file to come. Returns 0
// or a negative errno.
int disk_reserve_grow(struct disk_reserve *reserve, int folder_fd, mode_t mode, uint64_t size);

// Turns it into an empty file of that name, and gives its descriptor, or -1. Either way the reserve
// is gone. Truncating the file to its size frees the blocks that were not needed.
int disk_reserve_use(struct disk_reserve *reserve, int folder_fd, const char *name);
