// A config's priority_boost, which raises the priority of the thread that runs this process's loop.
// Of several boosts the highest counts, and the last to end restores the old priority.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "data_source.pb-c.h"

// A zeroed struct is no boost. It must not move while it is one.
struct priority_boost {
	unsigned rank;
	struct priority_boost *next;
};

// These two accept a NULL config, which asks for nothing.
int priority_boost_check(const Pb__PriorityBoostConfig *config, struct failure *err);
int priority_boost_begin(struct priority_boost *boost, const Pb__PriorityBoostConfig *config,
			 struct failure *err);
void priority_boost_end(struct priority_boost *boost);

// Raises this process's limits, if it may, so that boosts work after it has given up its
// capabilities. Unlike CAP_SYS_NICE, that gives it no power over other processes.
void priority_boost_allow(void);
