// Where finished trace packets go: shared memory, or a file. One sink is one packet sequence.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

struct span {
	const void *data;
	size_t size;
};

struct packet_sink {
	// Takes one TracePacket, given in pieces. False if the packet was lost, whole.
	bool (*write)(struct packet_sink *sink, const struct span *pieces, size_t count);
};

static inline size_t spans_size(const struct span *pieces, size_t count)
{
	size_t size = 0;
	FOR_EACH(piece, pieces, count)
		size += piece->size;
	return size;
}

// Writes the packet and empties its buffer.
static inline bool sink_send(struct packet_sink *sink, struct buffer *packet)
{
	struct span whole = { packet->data, packet->size };
	packet->size = 0;
	return sink->write(sink, &whole, 1);
}
