// Applies the fields of FtraceConfig that choose a session's events.
#pragma once

#include "producer/ftrace/session.h"

// Adds each event to the session's translator, and enables it in the kernel. Nothing fails: an
// event that is not available goes into the source's outcomes, and the others are recorded.
void ftrace_session_add_events(struct ftrace_session *session);
