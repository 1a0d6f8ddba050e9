// The verdict on a session that is still running, from what our service knows of its sources.
#pragma once

#include <stdbool.h>

#include "account/account.h"
#include "account/verdict.h"
#include "base/span.h"

struct running_session {
	struct span stats;  // its TraceStats
	struct span config; // its TraceConfig; empty if that is not known
	// What becomes of the service's buffers. With neither, the verdict is never whole.
	bool is_flight_recorder;       // they overwrite by design
	const struct account *written; // they are read into files, and this is their account
	struct items withheld; // of the snapshots that the budget has left out, whole or in part
};

// The loss counts from the session's start. The caller frees the result.
struct verdict running_judge(const struct running_session *session);
