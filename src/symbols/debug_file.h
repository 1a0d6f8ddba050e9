// Finds the separate file that holds the DWARF of a binary or a kernel.
// Only local folders are searched, $TRACEFERRY_DEBUG_DIR first. Nothing is downloaded.
#pragma once

#include "symbols/elf_file.h"

// Each opens a file that has DWARF and is of the same build. If there is none, `out`, which must be
// closed to begin with, stays closed.
void debug_file_find(struct elf_file *out, const struct elf_file *binary);
// For the running kernel, or with `module` for that loaded module.
void debug_file_find_for_kernel(struct elf_file *out, const char *module);

bool debug_file_has_dwarf(const struct elf_file *elf);
