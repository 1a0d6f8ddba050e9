// The decoder's part for track events.
#pragma once

#include "reader/decoder_state.h"

// Makes a record of a TrackEvent, with the time and the CPU of `record`. The decoder must have a
// sorter.
void decode_track_event(struct decoder *decoder, struct span event, struct record record);
