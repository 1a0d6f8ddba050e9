// write_into_file: the service drains a session's buffers into a file while the session runs.
//
// A worker writes and syncs, so that a slow disk, pipe or socket holds up nothing else. A failure
// to write is left in session->error.
#pragma once

#include "service/model.h"

// Called when the file takes no more: the session has ended and all of it is written, or the file
// has reached max_file_size_bytes, or a write has failed. It may destroy the session.
typedef void session_file_done(struct session *session);

// Takes the consumer's descriptor, even on failure. With -1, creates the config's output_path.
int session_file_open(struct session *session, int fd, session_file_done *on_done,
		      struct failure *err);
// The same for a clone, whose file begins with a copy of what the original has written so far.
int session_file_continue(struct session *clone, struct session *original, int fd,
			  session_file_done *on_done, struct failure *err);

// Starts writing what the buffers hold now. The session must have a file.
void session_file_drain(struct session *session);
// Writes the rest of a session that has ended, and then calls on_done: at once and for a second
// time, if the file was done before the end. The session must have a file.
void session_file_finish(struct session *session);

// The rest do nothing for a session without a file.
void session_file_close(struct session *session);
// Call this after a write to the buffer. Drains ahead of the period if it is over a quarter full.
void session_file_drain_if_filling(const struct session_buffer *buffer);
// For the service's shutdown: writes all that the descriptor takes without waiting.
void session_file_write_last(struct session *session);
