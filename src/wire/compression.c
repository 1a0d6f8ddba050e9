#include "wire/compression.h"

#include "trace_numbers.h"
#include "wire/buffer_sink.h"
#include "wire/deflate.h"
#include "wire/reader.h"
#include "wire/writer.h"
#include "wire/zstd_library.h"

enum {
	BATCH_SIZE = 128 << 10,
	// Perfetto wants a compressed packet to stay under 512 KB, so a larger one is left plain.
	MAX_PACKET_SIZE = 360 << 10,
};

int compression_prepare(struct compression compression, struct failure *err)
{
	if (compression.codec == CODEC_DEFLATE && !deflate_is_built_in)
		return refuse(err, "this traceferry was built without zlib, so it cannot deflate");
	return compression.codec == CODEC_ZSTD ? zstd_load(err) : 0;
}

static bool write_packet(struct packet_sink *base, const struct span *pieces, size_t count)
{
	struct compressing_sink *sink = (struct compressing_sink *)base;
	if (spans_size(pieces, count) > MAX_PACKET_SIZE)
		return compressing_sink_flush(sink) && sink->next->write(sink->next, pieces, count);
	trace_append(&sink->plain, pieces, count);
	return sink->plain.size < BATCH_SIZE || compressing_sink_flush(sink);
}

void compressing_sink_init(struct compressing_sink *sink, struct compression compression,
			   struct packet_sink *next)
{
	*sink = (struct compressing_sink){ .sink.write = write_packet,
					   .next = next,
					   .compression = compression };
}

void compressing_sink_deinit(struct compressing_sink *sink)
{
	buffer_deinit(&sink->plain);
	buffer_deinit(&sink->packed);
}

bool compressing_sink_flush(struct compressing_sink *sink)
{
	struct span plain = span_of(&sink->plain);
	if (!plain.size)
		return true;
	sink->plain.size = sink->packed.size = 0;
	bool is_zstd = sink->compression.codec == CODEC_ZSTD;
	size_t begun = wire_begin(&sink->packed, is_zstd ? TRACE_PACKET_ZSTD_COMPRESSED_PACKETS
							 : TRACE_PACKET_COMPRESSED_PACKETS);
	if (is_zstd ? zstd_append(&sink->packed, plain, sink->compression.level)
		    : deflate_append(&sink->packed, plain)) {
		wire_end(&sink->packed, begun);
		return sink_send(sink->next, &sink->packed);
	}
	bool written = true;
	FOR_EACH_FIELD(packet, plain)
		written &= sink_write(sink->next, packet->bytes);
	return written;
}
