// Finds the separate file that holds the DWARF of a binary or a kernel, and tells builds apart.
// Only local folders are searched, $TRACEFERRY_DEBUG_DIR first. Nothing is downloaded.
#pragma once

#include "symbols/elf_file.h"

// Each opens a file that has DWARF and is of the same build. If there is none, `out`, which must be
// closed to begin with, stays closed.
void debug_file_find(struct elf_file *out, const struct elf_file *binary);
// For the running kernel, or with `module` for that loaded module.
void debug_file_find_for_kernel(struct elf_file *out, const char *module);

bool debug_file_has_dwarf(const struct elf_file *elf);

// The file's build id, or if it has none, its checksum and size. The caller frees the text.
char *build_id_or_checksum(const struct elf_file *elf);
// The build id of the running kernel, or with `module` of that loaded module. The caller frees it.
// NULL if it is unknown.
char *build_id_of_running_kernel(const char *module);
