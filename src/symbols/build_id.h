// Tells one build of a binary, a kernel or a module from another.
#pragma once

#include "symbols/elf_file.h"

// The CRC-32 of the whole file, as .gnu_debuglink holds it.
uint32_t build_id_file_crc(const struct elf_file *elf);
// The file's build id, or if it has none, its checksum and size. The caller frees the text.
char *build_id_or_checksum(const struct elf_file *elf);
// The build id of the running kernel, or with `module` of that loaded module. The caller frees it.
// NULL if it is unknown.
char *build_id_of_running_kernel(const char *module);
