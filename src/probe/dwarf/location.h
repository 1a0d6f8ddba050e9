// Evaluates DWARF location expressions: where a variable is at one address, in the terms of the
// kernel's fetch arguments. A probe can only read a register, add a constant and follow a pointer,
// so an expression that needs more is refused, with the reason.
#pragma once

#include "probe/target.h"
#include "symbols/libdw.h"

enum location_kind {
	// `base` fetches the value itself, as "%di" or "\42" does. If the value is only a part of
	// that, it starts `offset` bytes in.
	IN_VALUE,
	// At `offset` from the address that `base` fetches, as in "+8(%sp)".
	IN_MEMORY,
	// At `offset` from the symbol `base`, as in "@jiffies+0". If `base` is empty, `offset` is
	// the N of a uprobe's "@+N".
	IN_GLOBAL,
	// At `offset` in a value that is split over several places, which `ops` describe.
	IN_PIECES,
};

struct location {
	enum location_kind kind;
	char base[256];
	int64_t offset;
	// Only for IN_PIECES.
	Dwarf_Op *ops;
	size_t op_count;
	Dwarf_Attribute attribute;
};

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

int location_of_variable(struct frame *frame, Dwarf_Die *variable, struct location *out,
			 struct failure *err);
// Narrows a location that is in pieces to the piece that has the `size` bytes at its offset. Fails
// if no single piece has them all. Any other location is left as it is.
int location_select_piece(struct frame *frame, struct location *location, uint64_t size,
			  struct failure *err);
// The fetch argument, without a type, of a location that is not in pieces. The caller frees it.
char *location_fetch(const struct location *location);
// Turns the location of a pointer into the location of what it points at.
int location_dereference(struct frame *frame, struct location *location, struct failure *err);
