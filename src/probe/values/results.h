// Where a function leaves its results, by the calling convention.
#pragma once

#include "probe/target.h"
#include "probe/values/scope.h"

// Gives each result of the scope its place at the function's return. "$retval" stands for the first
// register.
void results_place(const struct target *target, bool is_go, struct variable_scope *scope);
