// Answers ReadBuffers with a stream of replies, no faster than the consumer takes them.
#pragma once

#include "service/model.h"

// Refuses the call if the consumer has no session, if the session writes into a file, or if a read
// is running.
void consumer_read_start(struct consumer_link *consumer, struct pending_reply pending_reply,
			 bool applies_filter);

// These two do nothing unless a read is running. Resume when the connection's backlog has drained.
void consumer_read_resume(struct consumer_link *consumer);
// Ends the stream with a failure.
void consumer_read_cancel(struct consumer_link *consumer);
