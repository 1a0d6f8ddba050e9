// The entry point for reading traces: recognizes each input by its content (a capture, a trace.dat
// file, a Perfetto trace, or a folder with CTF under it), and converts all to Perfetto packets.
#pragma once

#include "reader/conversion.h"

// The caller sets the conversion's options and consumer, and zeroes the rest. "-" is standard
// input. Fails if any input cannot be converted at all.
int inputs_convert(struct conversion *conversion, char *const *paths, size_t count,
		   struct failure *err);
