#include "wire/deflate_sink.h"

#include "trace_numbers.h"
#include "wire/buffer_sink.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	BATCH_SIZE = 128 << 10,
	// Perfetto wants a compressed packet to stay under 512 KB, so a larger one is left plain.
	MAX_PACKET_SIZE = 360 << 10,
};

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct deflate_sink *deflate = (struct deflate_sink *)sink;
	size_t size = spans_size(pieces, count);
	if (!deflate_is_built_in || size > MAX_PACKET_SIZE)
		return deflate_sink_flush(deflate) &&
		       deflate->next->write(deflate->next, pieces, count);
	trace_append(&deflate->plain, pieces, count);
	return deflate->plain.size < BATCH_SIZE || deflate_sink_flush(deflate);
}

void deflate_sink_init(struct deflate_sink *deflate, struct packet_sink *next)
{
	*deflate = (struct deflate_sink){ .sink.write = write_packet, .next = next };
}

void deflate_sink_deinit(struct deflate_sink *deflate)
{
	buffer_deinit(&deflate->plain);
	buffer_deinit(&deflate->packed);
}

bool deflate_sink_flush(struct deflate_sink *deflate)
{
	struct span plain = span_of(&deflate->plain);
	if (!plain.size)
		return true;
	deflate->plain.size = deflate->packed.size = 0;
	size_t begun = wire_begin(&deflate->packed, TRACE_PACKET_COMPRESSED_PACKETS);
	if (deflate_append(&deflate->packed, plain)) {
		wire_end(&deflate->packed, begun);
		return sink_send(deflate->next, &deflate->packed);
	}
	// If compression fails, the packets are passed on as they are.
	bool written = true;
	FOR_EACH_FIELD(packet, plain)
		written &= sink_write(deflate->next, packet->bytes);
	return written;
}
