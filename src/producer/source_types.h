// The data sources that are built into the program. This table is handed to the producer's core,
// which knows no particular source.
#pragma once

#include "base/string_list.h"

struct source_type;

extern const struct source_type *const builtin_source_types[]; // ends with NULL

// Adds the names of those types.
void producer_list_sources(struct strings *names);
