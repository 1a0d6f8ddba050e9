// The packets by which a trace tells of slow data sources, and of the service's other sessions.
#pragma once

#include "service/model.h"

// Changes the state, and tells the sessions that have enable_concurrent_session_events.
void session_events_set_state(struct session *session, enum session_state state);
// Reports a new session to the other sessions, and their present states to the new one.
void session_events_introduce(struct session *session);

// These two name the data sources that have not started, or have not answered the latest flush.
void session_events_tell_slow_start(struct session *session);
void session_events_tell_slow_flush(struct session *session, bool is_for_clone);
