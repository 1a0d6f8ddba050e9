// The triggers that the producer watches for one ftrace session.
#pragma once

#include "producer/ftrace/session.h"

// triggers_create and triggers_destroy run in jobs. Whatever fails goes into the source's outcomes.
// Triggers are watched from the setup on, since one of them may be what starts the session.
void triggers_create(struct ftrace_session *session);
// Fires them for whatever has happened so far.
void triggers_catch_up(struct ftrace_session *session);
// True while one is making packets for a snapshot.
bool triggers_are_busy(const struct ftrace_session *session);
void triggers_stop(struct ftrace_session *session);
void triggers_destroy(struct ftrace_session *session);
