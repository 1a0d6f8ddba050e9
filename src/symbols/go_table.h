// Reads the table of functions that Go's runtime keeps for its own stack traces, as Go 1.18 and
// later write it. Even a stripped binary has it. Any bytes are safe input.
#pragma once

#include "symbols/elf_file.h"

// A zeroed struct is empty.
struct go_table {
	struct buffer bytes;
	size_t count;
	uint64_t base;		      // the address that functions count from
	size_t rows, names, programs; // offsets into `bytes`
	bool big_endian;
};

struct go_function {
	const char *name; // points into the table
	uint64_t address, size;
	size_t record; // its offset
};

// What the runtime knows of a call at one instruction.
struct go_frame {
	uint32_t size;	     // how far the function has moved the stack pointer
	bool is_outermost;   // of its goroutine or thread
	bool switches_stack; // so its caller cannot be found
};

// Leaves the table empty for a binary that is not Go's.
void go_table_read(struct go_table *table, const struct elf_file *elf);
void go_table_deinit(struct go_table *table);

// False if that function's record is damaged.
bool go_table_function(const struct go_table *table, size_t index, struct go_function *out);
// False if no function has the address.
bool go_table_frame(const struct go_table *table, uint64_t address, struct go_frame *out);
