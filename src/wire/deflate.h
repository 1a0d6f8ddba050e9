// Compression with zlib. The build picks deflate_zlib.c or deflate_absent.c.
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/span.h"

// False in a build without zlib.
extern const bool deflate_is_built_in;

// Appends `plain` as one zlib stream. Returns false, and appends nothing, if zlib is absent or
// fails.
bool deflate_append(struct buffer *out, struct span plain);
