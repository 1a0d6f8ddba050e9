// The variables at one place in the code. dwarf/scope.h and btf_scope.h fill it in.
#pragma once

#include "probe/values/place.h"
#include "symbols/type.h"

enum variable_role {
	VARIABLE_PARAMETER,
	VARIABLE_LOCAL,
	VARIABLE_GLOBAL,
	VARIABLE_RESULT, // results.h gives it its place; only Go's functions have more than one
};

struct variable {
	const char *name; // borrowed; a result's may be NULL
	enum variable_role role;
	struct type type;
	struct place place;
};

// A later variable hides an earlier one of its name. A zeroed struct is empty.
struct variable_scope {
	struct variable *variables;
	size_t count;
	unsigned word_size;
	bool big_endian;
};

void variable_scope_deinit(struct variable_scope *scope);
// NULL if there is none.
const struct variable *variable_scope_find(const struct variable_scope *scope, const char *name);
