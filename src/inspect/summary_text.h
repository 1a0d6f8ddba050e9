// The summary for a terminal of 80 columns that may know only ASCII.
#pragma once

#include "analysis/summary.h"

// Appends a finished summary. Lists are cut after `top` rows.
void summary_write_text(const struct summary *summary, size_t top, struct buffer *out);
