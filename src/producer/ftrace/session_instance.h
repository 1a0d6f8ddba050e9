// Joins an ftrace session to its tracefs instance, and applies the fields of FtraceConfig that act
// on the whole instance.
#pragma once

#include "producer/ftrace/session.h"

// Sets session->instance. After a failure the session must be refused. Settings that the session
// can record without are noted in its report instead.
int ftrace_session_join(struct ftrace_session *session, struct failure *err);
