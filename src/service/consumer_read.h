// Answers ReadBuffers, no faster than the consumer takes the replies.
#pragma once

#include "service/model.h"

void consumer_read_start(struct consumer_link *consumer, struct pending_reply pending_reply);
// Both do nothing unless a read is running.
void consumer_read_resume(struct consumer_link *consumer);
void consumer_read_cancel(struct consumer_link *consumer);
