// write_into_file: the service drains a session into a file as it goes.
#pragma once

#include "service/model.h"

// Takes the consumer's descriptor, or with -1 creates the config's output_path.
int session_file_open(struct session *session, int fd, struct failure *err);
// For a clone: the new file first gets what the original's has. Takes the descriptor.
int session_file_continue(struct session *clone, struct session *original, int fd,
			  struct failure *err);

// The rest do nothing for a session without a file.
void session_file_close(struct session *session);
void session_file_start(struct session *session);
// Drains before the period is over, if this buffer would not last until then.
void session_file_notice_write(const struct session_buffer *buffer);
// Writes the rest of a session that has ended, then calls session_complete.
void session_file_finish(struct session *session);
// Writes what it can without waiting for anyone.
void session_file_write_last(struct session *session);
