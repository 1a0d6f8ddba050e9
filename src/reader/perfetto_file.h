// Reads a Perfetto trace file into a conversion. It decompresses packets, and skips damaged bytes.
#pragma once

#include "reader/conversion.h"

// True if a file that starts with these bytes may be a Perfetto trace.
bool perfetto_file_may_start(struct span start);

// The descriptor is borrowed. Fails only if nothing can be converted.
int perfetto_file_convert(struct conversion *conversion, int fd, const char *path,
			  struct failure *err);
