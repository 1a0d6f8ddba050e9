// A packet sink that gathers its packets in memory, as a Trace.
#pragma once

#include "wire/sink.h"

struct buffer_sink {
	struct packet_sink sink;
	struct buffer trace; // the owner empties and frees it
};

void buffer_sink_init(struct buffer_sink *sink);
// Appends one TracePacket, given in pieces, to a Trace.
void trace_append(struct buffer *trace, const struct span *pieces, size_t count);
