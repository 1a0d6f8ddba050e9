// Collects the threads, files and descriptors that one record mentions.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/ftrace_metadata.h"
#include "ftrace/translate/plan.h"

// Reads the plan's metadata fields from the record, which must have the plan's min_size.
void metadata_fields_collect(struct ftrace_metadata *metadata, const struct plan *plan,
			     const uint8_t *record, bool big_endian);
