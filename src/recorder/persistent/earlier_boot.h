// Makes a trace file from the pages of an earlier boot, with nothing of the running kernel.
#pragma once

#include "output/trace_folder.h"
#include "recorder/persistent/standing_plan.h"
#include "symbols/kallsyms.h"

// Appends the fields of an ArmedBoot that become the start of such a trace.
void earlier_boot_describe(const struct trace_config *config, struct buffer *out);
bool earlier_boot_wants_symbols(const struct standing_plan *plan);

// `boot` is an ArmedBoot with its pages, and `symbols` may be NULL. Runs in a job. Succeeds also if
// the budget withholds the file.
int earlier_boot_write(const struct standing_plan *plan, struct span boot,
		       const struct kallsyms *symbols, struct trace_folder *folder,
		       struct failure *err);
