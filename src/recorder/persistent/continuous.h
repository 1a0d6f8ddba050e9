// The mode of a standing session that writes everything that it records, into rotated files.
#pragma once

#include "recorder/persistent/standing_session.h"

extern const struct standing_mode continuous_mode;

// Has a recording session finish its file, with all that has happened until now. That is done once
// the second function returns the first one's result, or more.
uint64_t continuous_rotate(struct standing_session *session);
uint64_t continuous_rotations(const struct standing_session *session);
