// The life of a session: configured, started, stopping, ended.
#pragma once

#include "service/model.h"

// Makes the consumer's session, and starts it unless it is to wait. Takes the descriptor, which is
// for write_into_file, or -1.
int session_enable(struct consumer_link *consumer, struct span config, int fd, struct failure *err);
// An empty session of the consumer's, for a clone to fill. Takes over the config.
struct session *session_create(struct consumer_link *consumer, struct trace_config *config);
// Stops its data sources without waiting. A consumer that awaits the end is given `error`, which
// may be NULL.
void session_destroy(struct session *session, const char *error);

// These do nothing where the state makes no sense for them.
void session_start(struct session *session);
void session_stop(struct session *session);
// Flushes and stops after that long, in place of any earlier such plan.
void session_finish_after(struct session *session, uint32_t delay_ms);

// Its consumer has gone. One with a file ends in good order; any other is destroyed.
void session_abandon(struct session *session);
void session_detach(struct session *session, char *key); // takes the key, which may be NULL
// An instance has changed its state, or gone.
void session_notice_instances(struct session *session);
// All is written: tells the consumer, or without one destroys the session.
void session_complete(struct session *session);
