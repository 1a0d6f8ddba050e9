// Turns trace packets into records for the sorter. A record depends on no earlier packet: its time
// is on the boot clock, and nothing in it is interned or compact. Any bytes are safe input; what
// makes no sense is counted in facts->unreadable.
#pragma once

#include "reader/decoder_state.h"

// Decodes one TracePacket. Returns the time of its earliest event, or UINT64_MAX if it has none.
uint64_t decoder_add(struct decoder *decoder, struct span packet);
