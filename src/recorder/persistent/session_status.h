// What one standing session has to say for `traceferry status`.
#pragma once

#include "recorder/persistent/standing_session.h"

// Begins to bring the session's figures up to date.
void standing_session_refresh(struct standing_session *session);
// True once that is done, or waits only for a stalled disk. A stalled producer keeps it false.
bool standing_session_is_fresh(const struct standing_session *session);
// Appends the fields of a StandingStatus.
void standing_session_describe(struct standing_session *session, struct buffer *out);
