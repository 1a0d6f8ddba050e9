// The mode of a standing session that writes everything that it records, into rotated files.
#pragma once

#include "recorder/persistent/standing_session.h"

extern const struct standing_mode continuous_mode;

// Has a session that is recording finish its file, with all that has happened until now. Returns
// the number of this request.
uint64_t continuous_rotate(struct standing_session *session);
// The number of the latest such request that is done.
uint64_t continuous_rotations(const struct standing_session *session);
