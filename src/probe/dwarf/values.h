// A typed value at a location: stepping into it, and turning it into fetch arguments.
#pragma once

#include "base/string_list.h"
#include "probe/dwarf/location.h"
#include "probe/probe.h"

struct value {
	struct location location;
	Dwarf_Die type; // without typedefs and qualifiers
	bool is_void;
	Dwarf_Word bits,
		bit_offset; // of a bitfield, from the location's byte, in the order of memory
	unsigned dimension; // how many of an array's have been indexed
};

void value_take_type_of(struct value *value, Dwarf_Die *die);
int value_tag(struct value *value);
int value_take_element(struct frame *frame, struct value *value, uint64_t index,
		       struct failure *err);
// A member of its own comes before those of its bases and anonymous parts.
bool value_take_member(struct frame *frame, struct value *value, const char *name, int depth);
Dwarf_Word value_encoding(struct value *value);
int value_add_scalar(struct frame *frame, struct value value, const char *name, const char *cast,
		     Pb__Probe *probe, struct failure *err);
int value_add(struct frame *frame, struct value value, const char *name, const char *cast,
	      int depth, Pb__Probe *probe, struct strings *notices, struct failure *err);
