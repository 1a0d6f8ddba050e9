// Checks that an instance has recorded all that it should, and counts what it has not: the kernel's
// counters must balance, and our settings must still stand. What another program has changed is put
// right, so that the recording goes on.
#pragma once

#include <stdbool.h>

#include "account/checkpoint.h"
#include "ftrace/control/counters.h"
#include "ftrace/control/guard.h"

struct instance_check {
	struct guard *guard; // NULL until a session is set up, and in a trial
	struct counters counters;
	struct losses losses;
	char *marker_obstacle; // see markers_obstacle
	bool is_current;       // all was in order, and no page has been read since
};

// Call this just before tracing is switched on. What has happened until then is no loss.
void instance_check_begin(struct instance_check *check, struct control *control);
void instance_check_end(struct instance_check *check); // keeps the guard

// `is_tracing` is false once we have switched tracing off. Returns true if another program has
// caused a new loss. No page marks such a loss, so the caller has to.
bool instance_check_run(struct instance_check *check, struct control *control, bool is_tracing);
