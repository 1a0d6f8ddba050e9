// What the service reports about itself: a session's statistics, and the state of the whole
// service.
#pragma once

#include "service/model.h"

// Appends the fields of a TraceStats. `with_sources` adds each data source's SourceState.
void query_write_stats(const struct session *session, bool with_sources, struct buffer *out);
// Answers QueryServiceState. A consumer other than root sees only its own user's sessions.
void query_send_state(struct consumer_link *consumer, struct pending_reply pending_reply,
		      bool sessions_only);
