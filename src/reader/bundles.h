// The decoder's part for kernel events.
#pragma once

#include "reader/decoder_state.h"

// Makes a record of each event in an FtraceEventBundle, compact ones included, and sets
// decoder->earliest. Without a sorter it does only the latter.
void decode_bundle(struct decoder *decoder, struct span bundle);
