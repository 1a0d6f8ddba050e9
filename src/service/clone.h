// CloneSession: flushes a session, and gives the caller a read-only copy.
#pragma once

#include "service/model.h"

// Takes the descriptor, which is for the copy of a session that writes into a file, or -1.
void clone_start(struct consumer_link *consumer, struct span request,
		 struct pending_reply pending_reply, int fd);
void clone_cancel(struct consumer_link *consumer);
