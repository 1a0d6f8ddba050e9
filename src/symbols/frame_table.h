// The index of a binary's unwinding rules in .eh_frame, which also gives the bounds of its
// functions. Even a stripped binary has them.
#pragma once

#include "symbols/elf_file.h"

// A zeroed struct is empty.
struct frame_table {
	uint64_t base;	    // the address that the rows count from
	struct buffer rows; // sorted, as .eh_frame_hdr has them
	bool big_endian;
};

// A function, and its entry in .eh_frame.
struct frame_row {
	uint64_t start, entry;
};

// Reads .eh_frame_hdr. A static program has none, so its index is made from .eh_frame.
void frame_table_read(struct frame_table *table, const struct elf_file *elf);
void frame_table_deinit(struct frame_table *table);
// Finds the last function that starts at or before the address.
bool frame_table_search(const struct frame_table *table, uint64_t address, struct frame_row *row);

// Finds the function, or the part of one, that has the address. False if there is none, or if the
// index is not in the form that linkers write.
bool frame_table_find(const struct elf_file *elf, uint64_t address, uint64_t *start,
		      uint64_t *size);
