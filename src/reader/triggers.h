// The decoder's part for the triggers of a snapshot. One with a cause becomes an instant event.
#pragma once

#include "reader/decoder_state.h"

// `trigger` is a Trigger. The decoder must have a sorter.
void decode_trigger(struct decoder *decoder, struct span trigger, struct record record);
