// Passes on the packets of a Perfetto trace, unpacked, and steps over damage.
#pragma once

#include "reader/conversion.h"

// True if a file that starts with these bytes may be one.
bool perfetto_file_may_start(struct span start);

// The descriptor is borrowed. Fails only if nothing can be converted.
int perfetto_file_convert(struct conversion *conversion, int fd, const char *path,
			  struct failure *err);
