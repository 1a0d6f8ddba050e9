// The entry point for reading traces: recognizes each input by its content (a capture, a trace.dat
// file, a Perfetto trace, or a folder with CTF under it), and converts all to Perfetto packets.
#pragma once

#include "reader/conversion.h"

// A zeroed struct is empty.
struct inputs {
	struct input *items;
	size_t count;
	struct strings ctf_folders;
};

// "-" is standard input. The paths are borrowed. inputs_deinit is due whatever the outcome.
int inputs_open(struct inputs *inputs, char *const *paths, size_t count, struct failure *err);
void inputs_deinit(struct inputs *inputs);

// The caller sets the conversion's options and consumer, and zeroes the rest. Fails if any input
// cannot be converted at all. The same inputs can be converted again.
int inputs_convert(struct conversion *conversion, const struct inputs *inputs, struct failure *err);
