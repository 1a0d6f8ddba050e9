// Where a value is, in the terms of the kernel's fetch arguments.
#pragma once

#include <stdint.h>

#include "base/failure.h"

#define OPTIMISED_AWAY "the compiler has optimised it away here"
#define IN_REAL_REGISTER "it is in a floating-point or vector register, which probes cannot read"

enum place_kind {
	// `base` fetches the value itself, as "%di" or "\42" does. If the value is only a part of
	// that, it starts `offset` bytes in.
	IN_VALUE,
	// At `offset` from the address that `base` fetches, as in "+8(%sp)".
	IN_MEMORY,
	// At `offset` from the symbol `base`, as in "@jiffies+0". If `base` is empty, `offset` is
	// the N of a uprobe's "@+N".
	IN_GLOBAL,
	// At `offset` in a value that is split over several places.
	IN_PIECES,
	// Out of a probe's reach. `base` says why.
	NOWHERE,
};

struct place {
	enum place_kind kind;
	char base[256];
	int64_t offset;
	struct piece *pieces; // a variable owns them, and copies of its place borrow them
	size_t piece_count;
};

struct piece {
	uint64_t offset, size;
	struct place place;
};

struct place place_make(enum place_kind kind, const char *base, int64_t offset);
// Makes the place one of pieces, if it is not yet, and adds one.
void place_add_piece(struct place *whole, uint64_t offset, uint64_t size, struct place piece);

// Narrows a place that is in pieces to the one that has the `size` bytes at its offset. Fails if no
// single piece has them all, or if the place is NOWHERE.
int place_select(struct place *place, uint64_t size, struct failure *err);
// The fetch argument, without a type, of a place that has been selected. The caller frees it.
char *place_fetch(const struct place *place);
// Turns the place of a pointer into the place of what it points at.
int place_follow(struct place *place, unsigned word_size, struct failure *err);
