// Tells which of a binary's functions are Go's, and finds them in a stripped binary.
#pragma once

#include "symbols/symbol_table.h"

// Call it after the binary's symbols have been added. If it has none of Go's, they are taken from
// the runtime's table.
void go_symbols_add(struct symbols *symbols, const struct elf_file *elf);
