// Turns the events of the markers of include/traceferry.h into slices, instants and counters. Each
// event has its own name and the keys of its values; probe/header_markers.h has the format.
#pragma once

#include "timeline/track_mapping.h"

// Set `mapper`, which is borrowed, and zero the rest. It must not move.
struct header_slices {
	struct track_mapper *mapper;
	struct header_listener *first;
	struct buffer name, fields; // of the current event
};

void header_slices_deinit(struct header_slices *slices);
// Starts to listen to the event of such a probe, which is borrowed.
int header_slices_add(struct header_slices *slices, const struct event_format *format,
		      const Pb__Probe *probe, struct failure *err);
