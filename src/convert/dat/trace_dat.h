// Converts a trace.dat file of trace-cmd to Perfetto packets. convert/dat/open.h shows the format.
#pragma once

#include "reader/conversion.h"

// The descriptor is borrowed. Fails only if nothing can be converted.
int trace_dat_convert(struct conversion *conversion, int fd, const char *path, struct failure *err);
