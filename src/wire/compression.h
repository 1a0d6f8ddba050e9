// Compresses a trace as Perfetto does: packets are gathered into batches, and each batch becomes
// one packet with the field `compressed_packets` or `zstd_compressed_packets`.
#pragma once

#include "base/failure.h"
#include "wire/sink.h"

// A zeroed struct means no compression.
struct compression {
	enum {
		CODEC_NONE,
		CODEC_DEFLATE,
		CODEC_ZSTD,
	} codec;
	int level; // of zstd; 0 for its default
};

// Fails if this build or this system lacks the codec. It must precede the codec's first use.
int compression_prepare(struct compression compression, struct failure *err);

// Packets that cannot be compressed pass through as they are.
struct compressing_sink {
	struct packet_sink sink;
	struct packet_sink *next; // borrowed
	struct compression compression;
	struct buffer plain, packed;
};

void compressing_sink_init(struct compressing_sink *sink, struct compression compression,
			   struct packet_sink *next);
void compressing_sink_deinit(struct compressing_sink *sink);
// Passes on the batch so far. Returns false if the next sink lost any of it.
bool compressing_sink_flush(struct compressing_sink *sink);
