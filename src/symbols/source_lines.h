// The source line of an address, through all the functions that are inlined there.
#pragma once

#include "symbols/debug_info.h"

struct source_line {
	const char *function; // as the linker has it, where the DWARF says; may be NULL
	const char *file;     // may be NULL
	uint64_t line;
};

// Fills in up to `capacity` lines, the innermost first, and returns how many. The texts live as
// long as `debug`.
size_t source_lines_at(struct debug_info *debug, uint64_t address, struct source_line *lines,
		       size_t capacity);
