// Where finished trace packets go: shared memory, a consumer, or a file.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/span.h"
#include "wire/varint.h"

// Memory of the sink's own, in which a writer can build packets without a call or a copy. Each
// packet follows its size, which is a padded varint of 4 bytes:
//
//   | size | packet | size | packet |     free     |
//                                   ^ next         ^ end
struct packet_window {
	uint8_t *next, *end;
	size_t packets_left;
};

struct packet_sink {
	// Writes one TracePacket, given in pieces that are borrowed for the call. Returns false if
	// the packet was lost. A packet is never written in part.
	bool (*write)(struct packet_sink *sink, const struct span *pieces, size_t count);
	struct packet_window window; // zero if there is none
};

// Returns where to build the next packet, or NULL if the window cannot take one of `room` bytes.
static inline uint8_t *window_reserve(const struct packet_window *window, size_t room)
{
	if (!window->packets_left ||
	    VARINT_PADDED_SIZE + room > (size_t)(window->end - window->next))
		return NULL;
	return window->next + VARINT_PADDED_SIZE;
}

// Commits the packet that was built where window_reserve said.
static inline void window_commit(struct packet_window *window, size_t size)
{
	window->packets_left--;
	window->next = varint_put_padded(window->next, (uint32_t)size) + size;
}

static inline bool sink_write(struct packet_sink *sink, struct span packet)
{
	return sink->write(sink, &packet, 1);
}

// Writes the packet and empties its buffer.
static inline bool sink_send(struct packet_sink *sink, struct buffer *packet)
{
	struct span whole = span_of(packet);
	packet->size = 0;
	return sink_write(sink, whole);
}
