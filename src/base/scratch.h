// Reading at an offset, and temporary files.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/failure.h"

// Appends up to `size` bytes, and returns how many: fewer at the end of the file or on an error.
size_t read_at(int fd, uint64_t offset, size_t size, struct buffer *out);

// A descriptor of a file in file_scratch_folder() that has no name, or a negative errno.
int scratch_open(struct failure *err);

// Removes a folder and the files in it, but no folder in it. Returns 0 or a negative errno.
int folder_remove(const char *path);
