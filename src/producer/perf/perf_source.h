// The data source linux.perf: samples of counters, with their stacks. A sampler (sampler.h) does
// the work, and the source passes its packets on. A build without stacks does not offer it.
#pragma once

#include "producer/source.h"

extern const struct source_type perf_source;
