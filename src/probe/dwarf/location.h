// Evaluates DWARF location expressions: where a variable is at one address. A probe can only read a
// register, add a constant and follow a pointer, so an expression that needs more gives NOWHERE.
#pragma once

#include "probe/target.h"
#include "probe/values/place.h"
#include "symbols/libdw.h"

// The place in the code for which locations are worked out.
struct frame {
	struct target *target;
	uint64_t address;
	bool is_entry; // of a function, where the registers still hold what the caller passed
	struct scopes scopes;
};

static inline unsigned frame_word_size(const struct frame *frame)
{
	return frame->target->elf.is_64 ? 8 : 4;
}

// The caller frees the result's pieces.
struct place location_of_variable(struct frame *frame, Dwarf_Die *variable);
