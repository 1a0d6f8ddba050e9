// Opens the DWARF of a binary, for debug_sites.h and for probe/dwarf/. libdw is loaded on first
// use. In a build without libdw, debug_info_open always fails.
#pragma once

#include "symbols/symbol_table.h"

struct debug_info;

// `debug_elf` is the separate file that has the DWARF, or NULL if `elf` has it. Both are borrowed.
int debug_info_open(struct debug_info **out, const struct elf_file *elf,
		    const struct elf_file *debug_elf, struct failure *err);
void debug_info_close(struct debug_info *debug); // accepts NULL

// If a part of the DWARF is in a file that cannot be read, adds that to the message in `err`.
void debug_info_explain_gaps(struct debug_info *debug, struct failure *err);

// Appends the binary's symbols, at the addresses that libdw has given their sections. The names
// live as long as `debug`.
void debug_info_add_symbols(struct debug_info *debug, struct symbols *symbols);
