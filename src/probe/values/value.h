// A value is a type at a place. These functions step into its members and elements. After a failure
// the value is of no further use.
#pragma once

#include "probe/values/scope.h"

struct value {
	const struct variable_scope *scope;
	struct place place;
	struct type type; // without typedefs and qualifiers
	// For a bitfield, its width and its distance from the place in the order of memory.
	// Otherwise `bits` is 0.
	uint64_t bits, bit_offset;
};

struct value value_of_variable(const struct variable_scope *scope, const struct variable *variable);

// Replaces an array or a pointer by its element of that index.
int value_select_element(struct value *value, uint64_t index, struct failure *err);
// Replaces a structure by one of its type's members.
void value_enter_member(struct value *value, const struct type_member *member);
// Replaces a structure by its member of that name. False if there is none. The structure's own
// members come before those of its base classes and anonymous members.
bool value_select_member(struct value *value, const char *name);
