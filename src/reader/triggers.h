// The decoder's part for the triggers of a snapshot. One with a cause becomes an instant event.
#pragma once

#include "reader/decoder_state.h"

// `trigger` is a Trigger, and the record has its packet's time. Also sets decoder->earliest.
void decode_trigger(struct decoder *decoder, struct span trigger, struct record record);
