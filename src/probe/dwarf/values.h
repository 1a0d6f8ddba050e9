// A value is a DWARF type at a location. These functions step into its members and elements, and
// turn it into a probe's arguments. After a failure the value is of no further use.
#pragma once

#include "base/string_list.h"
#include "probe/dwarf/location.h"
#include "probe/probe.h"

struct value {
	struct location location;
	Dwarf_Die type; // without typedefs and qualifiers
	bool is_void;
	// For a bitfield, its width and its distance from the location in the order of memory.
	// Otherwise `bits` is 0.
	Dwarf_Word bits, bit_offset;
	unsigned dimension; // how many of an array's dimensions have been indexed
};

// Gives the value the type of a variable or member, or the type that a function returns.
void value_set_type_of(struct value *value, Dwarf_Die *die);
// The type's DW_TAG_*, or 0 for void. A reference counts as a pointer, and a class or a union as a
// structure.
int value_tag(struct value *value);
// The type's DW_ATE_*, or 0 if it has none. An enumeration has that of its underlying type.
Dwarf_Word value_encoding(struct value *value);

// Replaces an array or a pointer by its element of that index.
int value_select_element(struct frame *frame, struct value *value, uint64_t index,
			 struct failure *err);
// Replaces a structure by its member of that name. False if there is none. The structure's own
// members come before those of its base classes and anonymous members. `depth` starts at 0.
bool value_select_member(struct frame *frame, struct value *value, const char *name, int depth);

// Adds the value as one integer argument. `cast` is the type that the user asked for, or NULL.
int value_add_scalar(struct frame *frame, struct value value, const char *name, const char *cast,
		     Pb__Probe *probe, struct failure *err);
// Adds a value of any type. A structure becomes an argument for each member, NAME_MEMBER, and a
// member that cannot be read gets a notice. `depth` starts at 0.
int value_add(struct frame *frame, struct value value, const char *name, const char *cast,
	      int depth, Pb__Probe *probe, struct strings *notices, struct failure *err);
