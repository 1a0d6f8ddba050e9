// CloneSession: flushes a session, and gives the caller a read-only copy as its own session.
#pragma once

#include "service/model.h"

// Replies when the clone is complete, or with the reason why there is none. Takes the descriptor,
// which is for the copy of a session that writes into a file, or -1.
void clone_start(struct consumer_link *consumer, struct span request,
		 struct pending_reply pending_reply, int fd);
// Frees the consumer's waiting request, if any. The request's flush must not call back after this.
void clone_cancel(struct consumer_link *consumer);
