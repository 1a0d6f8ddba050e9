// Reads MiniDebugInfo, which Android and Fedora leave in stripped binaries: the section
// .gnu_debugdata holds an ELF file with the missing symbols, compressed with xz. liblzma is loaded
// on first use.
#pragma once

#include "symbols/symbol_table.h"

// Appends those symbols. Succeeds for a binary that has no such section.
int mini_debug_info_add_symbols(struct symbols *symbols, const struct elf_file *elf,
				struct failure *err);
