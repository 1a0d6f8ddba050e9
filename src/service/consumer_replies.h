// The two replies to a consumer that carry a session's outcome, often long after the call.
#pragma once

#include "service/model.h"

// Answers EnableTracing, unless that has been done. An empty error is success.
void consumer_reply_enable(struct peer *peer, struct pending_reply *pending_reply,
			   const char *error);

// Answers CloneSession, unless that has been done. An empty error is success, and then the
// consumer's session must be the clone.
void consumer_reply_clone(struct consumer_link *consumer, const char *error);
