// A clone that a flight recorder holds until it can save it. Reading consumes a buffer, so the
// clone keeps an unread copy, and the recorder can measure a snapshot first and try again after a
// failed write. The copy shares the chunks' bytes.
#pragma once

#include "service/model.h"

// Makes the unread copy of a clone that has been filled, and sets clone->held.
void held_clone_create(struct session *clone);
void held_clone_destroy(struct session *session); // accepts any session

// Restores the clone from the copy, for the next read. With `keep_percent` from 1 to 99, the
// fullest buffer loses its oldest chunks until that share of its bytes is left.
void held_clone_rewind(struct session *clone, uint64_t keep_percent);
