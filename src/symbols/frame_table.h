// The bounds of functions by .eh_frame_hdr, the index of the unwinding rules. Even a stripped
// binary has it.
#pragma once

#include "symbols/elf_file.h"

// Finds the function, or the part of one, that has the address. False if there is none, or if the
// index is not in the form that linkers write.
bool frame_table_find(const struct elf_file *elf, uint64_t address, uint64_t *start,
		      uint64_t *size);
