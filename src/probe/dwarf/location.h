// Where a variable is at one address, in the terms of the kernel's fetch arguments.
#pragma once

#include "probe/target.h"
#include "symbols/libdw.h"

enum location_kind {
	IN_VALUE,  // `base` fetches the value itself, whose first byte is `offset` bytes into it
	IN_MEMORY, // at `offset` from the address that `base` fetches
	IN_GLOBAL, // at `offset` from the symbol `base`, or without one from the file's start
	IN_PIECES, // at `offset` in what the steps describe
};

struct location {
	enum location_kind kind;
	char base[256];
	int64_t offset;
	Dwarf_Op *steps;
	size_t step_count;
	Dwarf_Attribute attribute;
};

struct frame {
	struct target *target;
	uint64_t address;
	bool is_entry;
	struct scopes scopes;
};

int location_of_variable(struct frame *frame, Dwarf_Die *variable, struct location *out,
			 struct failure *err);
// Narrows one that is in pieces to the piece with that many bytes at its offset.
int location_settle(struct frame *frame, struct location *location, uint64_t size,
		    struct failure *err);
// The fetch argument, without a type, of one that is not in pieces. The caller frees it.
char *location_fetch(const struct location *location);
// From a pointer to what it points at.
int location_follow(struct frame *frame, struct location *location, struct failure *err);
