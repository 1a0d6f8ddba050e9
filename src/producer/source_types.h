// The data sources that are built into the program. This table is handed to the producer's core,
// which knows no particular source.
#pragma once

struct source_type;

extern const struct source_type *const builtin_source_types[]; // ends with NULL
