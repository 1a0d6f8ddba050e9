// The decoder's part for the journal and Android's log. Each entry becomes an instant event.
#pragma once

#include "reader/decoder_state.h"

// `number` is the field of TracePacket that holds `message`. The record has the packet's time.
// Also lowers decoder->earliest.
void decode_logs(struct decoder *decoder, struct span packet, uint32_t number, struct span message,
		 struct record record);
