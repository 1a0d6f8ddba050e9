// The decoder's part for track events.
#pragma once

#include "reader/decoder_state.h"

// Makes a record of a TrackEvent, with the time and the CPU of `record`. The decoder must have a
// sorter.
void decode_track_event(struct decoder *decoder, struct span event, struct record record);
// Appends a text as an argument, as annotate_number does a number.
void add_text_argument(struct buffer *arguments, const char *name, struct span text);
// Adds a record in the form of a track event, whose arguments are in the decoder's scratch buffer.
void add_named_record(struct decoder *decoder, struct record record, uint64_t uuid,
		      struct span name);
