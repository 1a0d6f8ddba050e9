// Finds the data sources of a config that no producer offers.
#pragma once

#include "base/string_list.h"
#include "config/trace_config.h"

// Adds a sentence to `findings` for each source that is not among the names that producers have
// registered. Returns how many of the config's sources are.
size_t offered_sources_check(const struct trace_config *config, const struct strings *registered,
			     struct strings *findings);
