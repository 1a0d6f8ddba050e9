// The data sources that are built into the program. This table is handed to the producer's core,
// which knows no particular source.
#pragma once

#include "base/failure.h"
#include "base/string_list.h"

struct source_type;

extern const struct source_type *const builtin_source_types[]; // ends with NULL

// Adds the names of those types.
void producer_list_sources(struct strings *names);
// Sets *types to the types that match one of the globs, or to all if there is no glob. The list
// ends with NULL, and the caller frees it. Fails for a glob that matches no type.
int producer_choose_sources(const struct strings *globs, const struct source_type ***types,
			    struct failure *err);
