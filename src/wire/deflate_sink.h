// A packet sink that gathers packets into batches, and passes each batch on as one packet with the
// field `compressed_packets`. In a build without zlib, packets pass through as they are.
#pragma once

#include "wire/deflate.h"
#include "wire/sink.h"

struct deflate_sink {
	struct packet_sink sink;
	struct packet_sink *next; // borrowed
	struct buffer plain, packed;
};

void deflate_sink_init(struct deflate_sink *deflate, struct packet_sink *next);
void deflate_sink_deinit(struct deflate_sink *deflate);
// Passes on the batch so far. Returns false if the next sink lost any of it.
bool deflate_sink_flush(struct deflate_sink *deflate);
