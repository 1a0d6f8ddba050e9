// The linux.perf data sources for the stacks of `record` and of a standing session.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/failure.h"
#include "standing.pb-c.h"

#define PERF_SOURCE "linux.perf"

enum {
	STACKS_MAX_EVENTS = 8
};

// Appends entries of data_sources to a TraceConfig. `only_pid` is 0 for the whole system.
// `has_probes` says that the session's linux.ftrace has some.
int stack_sources_add(const Pb__StandingSession__Stacks *stacks, pid_t only_pid, bool has_probes,
		      struct buffer *config, struct failure *err);
