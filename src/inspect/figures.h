// Durations, times and shares as the reports print them.
#pragma once

#include "base/units.h"

// With three significant digits. `counts_ticks` is for a clock whose ticks have no known length.
struct phrase figure_duration(uint64_t ns, bool counts_ticks);
struct phrase figure_timestamp(uint64_t ns, bool counts_ticks);

static inline double figure_percent(uint64_t part, uint64_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}
