// Reads the thermal zones. Perfetto's field for them is unsigned, so a zone is left out of it while
// it is below 0 degrees. From the first such reading on, the zone also has a counter of our own.
#pragma once

#include "wire/track_writer.h"

// Set tracks.sink, and zero the rest.
struct thermal {
	struct tracks tracks;
	struct map has_counter; // by zone
};

void thermal_deinit(struct thermal *thermal);

// Appends fields of a SysStats message, and writes the counters with that time. Returns false if
// this system has no zones.
bool thermal_read(struct thermal *thermal, uint64_t time, struct buffer *out);
