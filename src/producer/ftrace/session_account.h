// What an ftrace session has passed on and lost: as the numbers of its checkpoints, and as the
// FtraceStats packets that Perfetto shows.
#pragma once

#include "producer/ftrace/session.h"

// The `count` of the source's type.
void ftrace_account_count(const struct source *source, struct checkpoint *checkpoint);
// Keeps an outcome that names the setting which hides the session's markers, for as long as one
// does.
void ftrace_account_update_markers(struct ftrace_session *session);

// Tells `status` of the events that stay in the kernel.
void ftrace_account_note_unread(struct ftrace_session *session);

// Notes the counters, before the session starts.
void ftrace_account_begin(struct ftrace_session *session);
// Writes the counters of the start, with the session's outcomes.
void ftrace_account_write_start(struct ftrace_session *session);
// Writes those again, since a ring buffer may have overwritten them, and then the present counters.
void ftrace_account_write_now(struct ftrace_session *session);
