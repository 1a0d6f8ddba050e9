// The summary for scripts. All times are in nanoseconds, unless "time_unit" says otherwise.
#pragma once

#include "analysis/summary.h"

// Appends a finished summary as one JSON object on one line. Lists are cut after `top` rows.
void summary_write_json(const struct summary *summary, size_t top, struct buffer *out);
