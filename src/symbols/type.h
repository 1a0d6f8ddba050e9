// A type of the traced program or kernel, whether DWARF or BTF describes it. A struct type is a
// small handle, which borrows from the open DWARF or BTF, and reads more of it when asked.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum {
	// Bounds the nesting of scopes, types and expressions, which a damaged file can make
	// endless.
	MAX_DEPTH = 64
};

enum type_kind {
	TYPE_VOID,
	TYPE_INTEGER,
	TYPE_BOOL,
	TYPE_REAL,
	TYPE_ENUM,
	TYPE_POINTER,
	TYPE_REFERENCE,
	TYPE_ARRAY,
	TYPE_STRUCT, // or a class
	TYPE_UNION,
	TYPE_FUNCTION,
	TYPE_OTHER,
	// These three only wrap another type.
	TYPE_ALIAS,
	TYPE_CONST,
	TYPE_QUALIFIED,
};

// A zeroed struct is void.
struct type {
	enum type_kind kind;
	bool is_signed;
	const char *name; // or NULL
	uint64_t size;	  // in bytes, or for an array in elements; 0 if it is unknown

	// The rest is the reader's own.
	const struct type_reader *reader;
	void *source, *unit, *entry;
	unsigned dimension;
};

// A member or base class of a structure, a value of an enum, or a function's parameter.
struct type_member {
	const char *name; // or NULL
	struct type type;
	// A member's distance from the start in bits, in the order of memory; or an enum's value.
	uint64_t number;
	unsigned bits; // of a bitfield, or 0
};

// A zeroed struct is empty.
struct type_members {
	struct type_member *items;
	size_t count;
};

struct type_reader {
	struct type (*inner)(const struct type *type);
	void (*list_members)(const struct type *type, struct type_members *out);
};

void type_members_deinit(struct type_members *members);
// Leaves out static members and virtual bases, which have no fixed place.
struct type_members type_members(const struct type *type);

// What the type wraps, points at, is an array of, or returns.
struct type type_inner(const struct type *type);
// Without typedefs and qualifiers.
struct type type_bare(struct type type);
// In bytes. 0 if it is unknown.
uint64_t type_size(struct type type);
// Appends the type, roughly as C spells it.
void type_spell(struct type type, struct buffer *out);

static inline bool type_is_pointer(const struct type *type)
{
	return type->kind == TYPE_POINTER || type->kind == TYPE_REFERENCE;
}

static inline bool type_has_members(const struct type *type)
{
	return type->kind == TYPE_STRUCT || type->kind == TYPE_UNION;
}
