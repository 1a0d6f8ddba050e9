// linux.sys_stats: polls each family of system-wide counters at its own period.
#pragma once

#include "producer/source.h"

extern const struct source_type sys_stats_source;
