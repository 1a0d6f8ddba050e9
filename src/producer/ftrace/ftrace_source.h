// The data sources that record through tracefs. They all share one ftrace controller.
#pragma once

#include "producer/source.h"

// linux.ftrace: kernel events, and whatever traceferry's own options add to them.
extern const struct source_type ftrace_source;

// traceferry.libraries: linux.ftrace with the options `libraries` and `own_instance` set.
extern const struct source_type libraries_source;

// linux.frozen_ftrace: the events that the boot before this one has left in a persistent instance.
extern const struct source_type frozen_ftrace_source;
