// All the symbols that a program or a library has, wherever they are kept, and its functions' names
// by address.
#pragma once

#include "symbols/symbol_table.h"

// Appends those of the binary, of its debug file if that is open, of its MiniDebugInfo and of Go's
// table. If MiniDebugInfo cannot be read, this fails, and the others are there all the same.
int binary_symbols_add(struct symbols *symbols, const struct elf_file *elf,
		       const struct elf_file *debug_elf, struct failure *err);

// A zeroed struct is empty.
struct function_names {
	struct symbols symbols; // sorted, with one for each address
	char **short_names;	// of each, once it has been asked for
	size_t bytes;		// about the memory that it uses
};

void function_names_load(struct function_names *names, const struct elf_file *elf,
			 const struct elf_file *debug_elf);
void function_names_deinit(struct function_names *names);
// As symbol_short_name gives it. NULL if no function has the address.
const char *function_names_at(struct function_names *names, uint64_t address);
