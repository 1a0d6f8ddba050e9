// A clone that a flight recorder holds until it can save it. Reading consumes a buffer, so the
// clone keeps an unread copy, and the recorder can measure a snapshot first and try again after a
// failed write. The copy shares the chunks' bytes.
#pragma once

#include "service/model.h"

// Keeps what the finished clone holds now.
void held_clone_create(struct session *clone);
void held_clone_destroy(struct session *session); // accepts any session

// Puts that back for the next read. With `keep_percent` from 1 to 99, the fullest buffer is cut to
// that share, and loses its oldest chunks.
void held_clone_rewind(struct session *clone, uint64_t keep_percent);
