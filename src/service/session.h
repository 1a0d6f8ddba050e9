// The life of a tracing session.
//
//   session_enable                                                       CloneSession
//         |                                                                    |
//         v        session_start                                               v
//    CONFIGURED -------------------> STARTED                                CLONED
//         |                             |  DisableTracing, a full or           |
//         |  DisableTracing, or no      |  failed file, or the final flush     |
//         |  start trigger in time      v  after session_stop_after            |
//         '------------------------> STOPPING                                  |
//                  session_stop         |  all data sources have stopped,      |
//                                       v  or the stop timeout is over         |
//                                     ENDED                                    |
//                                       |  the file, if any, is written        |
//                                       v                                      |
//                                session_complete <----------------------------'
//
// A session starts at once, unless it waits for StartTracing or for a start trigger. A complete
// session stays, to be read, until its consumer frees it or goes. session_destroy can come in any
// state.
#pragma once

#include "service/model.h"

// Makes the consumer's session from a TraceConfig, and starts it unless it is to wait. Takes the
// descriptor, which is for write_into_file, or -1. Fails if the config is invalid or not admitted,
// or if its file cannot be opened.
int session_enable(struct consumer_link *consumer, struct span config, int fd, struct failure *err);
// Gives the consumer a session without buffers, for a clone to fill. Takes over the config.
struct session *session_create(struct consumer_link *consumer, struct trace_config *config);
// Tells the data sources to stop, without waiting for them, and frees the session. A consumer that
// awaits the end is given `error`, which may be NULL.
void session_destroy(struct session *session, const char *error);

// These three do nothing if the session is past that step already.
void session_start(struct session *session);
void session_stop(struct session *session);
// Flushes and then stops the session after the delay. Replaces any earlier such delay.
void session_stop_after(struct session *session, uint32_t delay_ms);

// For a session whose consumer has freed it or gone. The calls that wait for the session are
// answered. If its file is still being written, the session is flushed and stopped before it is
// destroyed.
void session_abandon(struct session *session);
// Parts the session from its consumer, which it must have. Takes the key by which Attach can find
// it, or NULL.
void session_detach(struct session *session, char *key);
// Call this after an instance has changed its state or gone: the session may have waited for that.
void session_check_instances(struct session *session);
// The session's last step. Tells the consumer, or destroys the session if it has none.
void session_complete(struct session *session);
