// Decides for which threads a filtered trace has every switch. Only their CPU times and wake-up
// latencies can be known. Any other thread appears only where it meets one of them, and what it did
// in between is missing.
#pragma once

#include "reader/scope.h"
#include "reader/threads.h"

// The tasks that a filter on sched_switch lets through on one side of the switch.
struct chosen_tasks {
	struct map tids;
	struct strings names; // globs
};

struct visibility {
	const struct scope *scope; // borrowed
	bool hides_switches;
	char *filter; // on sched_switch; may be NULL
	struct chosen_tasks previous, next;
	struct map followed; // the indexes of threads that the kernel has added to the scope's tids
};

void visibility_init(struct visibility *visibility, const struct scope *scope);
void visibility_deinit(struct visibility *visibility); // accepts a zeroed struct

// These two are only for a trace that hides switches. The first takes each kernel event.
void visibility_follow(struct visibility *visibility, const struct event *event);
bool visibility_has_all_switches(const struct visibility *visibility, const struct thread *thread);
