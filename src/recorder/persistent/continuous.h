// The mode of a standing session that writes everything that it records, into rotated files.
#pragma once

#include "recorder/persistent/standing_session.h"

extern const struct standing_mode continuous_mode;
