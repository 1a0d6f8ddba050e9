// Room on a disk that is set aside for a future file, so that no other program can take it.
//
// A reserve is a file without a name whose blocks are allocated. That same file later gets a name,
// so the blocks are never free in between. Nothing is left behind if the process dies.
#pragma once

#include <stdint.h>
#include <sys/types.h>

// A zeroed struct holds nothing. On a file system without O_TMPFILE or fallocate it stays so.
struct disk_reserve {
	int fd; // valid if `size` is not 0
	uint64_t size;
};

void disk_reserve_deinit(struct disk_reserve *reserve);

// Grows the reserve to `size`. `mode` is that of the future file. Returns 0, or a negative errno
// with the reserve left as it was.
int disk_reserve_grow(struct disk_reserve *reserve, int folder_fd, mode_t mode, uint64_t size);

// Turns the reserve into an empty file of that name, and returns its descriptor or -1. Either way
// the reserve is gone. Truncating the finished file to its size frees the blocks that it did not
// need.
int disk_reserve_use(struct disk_reserve *reserve, int folder_fd, const char *name);
