// Collects the threads, files and descriptors that one record mentions.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/ftrace_metadata.h"
#include "ftrace/translate/plan.h"

// Reads the plan's metadata fields from the record, which must have the plan's min_size.
void metadata_fields_collect(struct ftrace_metadata *metadata, const struct plan *plan,
			     const uint8_t *record, bool big_endian);

// For a plan that has some. A system call's fields come last, so they are all if one is first.
static inline bool metadata_fields_are_wanted(const struct ftrace_metadata *metadata,
					      const struct plan *plan)
{
	return !metadata->skips_descriptors ||
	       plan->metadata_fields->kind != METADATA_FIELD_SYSCALL;
}
