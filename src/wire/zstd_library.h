// Compression with libzstd, which is loaded on demand, so that only a process that uses it pays for
// it. The build picks zstd_library.c or zstd_library_absent.c. Both also define unpack_zstd.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "base/span.h"

// Returns -ENOSYS if this build or this system lacks the library.
int zstd_load(struct failure *err);

// Appends `plain` as one frame, at the nearest level that zstd has. Returns false, and appends
// nothing, if the library is not loaded or fails. It may be called inside a worker's wait.
bool zstd_append(struct buffer *out, struct span plain, int level);
