// Reads the text of the string types of C++, Rust and Go.
#pragma once

#include "probe/probe.h"
#include "probe/values/value.h"

// True for std::string and std::string_view, for Rust's &str and String, and for Go's string.
bool strings_is_type(const struct type *type);
// Adds the arguments from which the timeline makes the text of such a value.
int strings_add_value(struct value value, const char *name, Pb__Probe *probe, struct failure *err);
