// Joins an ftrace session to its tracefs instance, and applies the fields of FtraceConfig that act
// on the whole instance.
#pragma once

#include "producer/ftrace/on_demand.h"
#include "producer/ftrace/session.h"

// The first two are for a job that holds the controller's lock.

// Adds the session's subscribers to their instances. After a failure the session must be refused,
// and must leave. Settings that it can record without are among its outcomes instead.
int ftrace_session_join(struct ftrace_session *session, struct failure *err);
// Releases all that the session holds in its instances. The call may be repeated.
void ftrace_session_leave(struct ftrace_session *session);

// Calls on_demand_take for each instance that the session has started on, if it is read on demand.
void ftrace_session_take_events(const struct ftrace_session *session, enum take_cause cause);
