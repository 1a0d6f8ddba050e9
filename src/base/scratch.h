// Reading at an offset, and temporary files.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/failure.h"

// Appends up to `size` bytes, and returns how many: fewer at the end of the file or on an error.
size_t read_at(int fd, uint64_t offset, size_t size, struct buffer *out);

// Creates a file in file_scratch_folder() and unlinks it, so that it goes when it is closed.
// Returns its descriptor, or a negative errno.
int scratch_open(struct failure *err);
