// Joins an ftrace session to its tracefs instance, and applies the fields of FtraceConfig that act
// on the whole instance.
#pragma once

#include "producer/ftrace/session.h"

// Both are for a job that holds the controller's lock.

// Adds the session's subscribers to their instances. After a failure the session must be refused,
// and must leave. Settings that it can record without are among its outcomes instead.
int ftrace_session_join(struct ftrace_session *session, struct failure *err);
// Releases all that the session holds in its instances. The call may be repeated.
void ftrace_session_leave(struct ftrace_session *session);
