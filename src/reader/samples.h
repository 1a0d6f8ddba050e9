// Turns what linux.sys_stats and linux.process_stats have polled into records: a counter for each
// value, as it was recorded and with its unit in its name, and an instant for each entry of the
// process table. docs/inspect.md lists the names.
#pragma once

#include "reader/decoder_state.h"

// `payload` is the field of a TracePacket that has a SysStats, a ProcessStats or a ProcessTree.
void decode_samples(struct decoder *decoder, uint32_t number, struct span payload,
		    struct record record);
