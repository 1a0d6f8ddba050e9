// The mode of a standing session that records into ring buffers in the service, and writes a
// snapshot of them to a file when something asks for one.
#pragma once

#include "recorder/persistent/snapshot_queue.h"
#include "recorder/persistent/standing_session.h"

extern const struct standing_mode flight_recorder_mode;

// Asks a session of this mode for a snapshot. `cause` is copied, and names the reason in the log
// and in the trace. With a `waiter`, the rate limit does not apply, and the waiter is called
// exactly once with the outcome. `lost_producer` is 0, or the id of our producer if that is dead or
// stalled: then we read what it has left in the kernel, and may use all of the session's budget.
void flight_recorder_save(struct standing_session *session, const char *cause, pid_t lost_producer,
			  snapshot_waiter *waiter, void *context);
