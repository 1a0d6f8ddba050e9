// Decides whose stacks are taken, by a PerfEventConfig's scope.
#pragma once

#include "producer/perf/plan.h"
#include "stacks/processes.h"

// `additional` holds the command lines that additional_cmdline_count has let in so far.
bool scope_admits(const struct sampling_plan *plan, struct process *process,
		  struct strings *additional);
