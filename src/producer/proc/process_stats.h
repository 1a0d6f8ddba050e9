// linux.process_stats: names the processes and threads of a trace, and polls their counters.
#pragma once

#include "producer/source.h"

extern const struct source_type process_stats_source;
