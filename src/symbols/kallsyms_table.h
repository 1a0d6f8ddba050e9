// The inside of a table of kernel symbols, shared by kallsyms.c and kallsyms_saved.c.
#pragma once

#include "base/buffer.h"
#include "base/span.h"
#include "symbols/kernel_symbol.h"

struct block {
	uint64_t address; // of the block's first symbol
	size_t offset;	  // into the table's packed symbols
};

// Symbols in ascending order of address, each stored as its difference from the one before:
//
//   +------------------+---------------+-------------+------------------+
//   | address distance | shared prefix | rest's size | rest of the name |
//   | varint           | varint        | varint      | bytes            |
//   +------------------+---------------+-------------+------------------+
//
// Every BLOCK_SYMBOLS symbols a block starts, whose first symbol has a distance of 0 and a whole
// name. A look-up is a binary search of the blocks, and then a walk through one of them. A symbol
// with an empty name marks the end of the function before it.
struct table {
	struct buffer packed;
	struct block *blocks;
	size_t block_count, count;
	struct kernel_symbol last;
};

struct kallsyms {
	// The kernel's own symbols come sorted, and go straight into their table. The others come
	// in any order, and are set aside until the end.
	struct table tables[KALLSYMS_OWNERS];
	size_t function_count;
	uint64_t lowest;     // no code is below it
	uint64_t text_start; // _stext, or 0
	struct span mapping; // that the tables lie in, or empty if they are allocated
	kallsyms_refresher *refresh;
	void *context;
};
