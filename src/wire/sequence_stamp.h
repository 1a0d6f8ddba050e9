// The field trusted_packet_sequence_id, which a service appends to every packet. Of two values the
// later one counts, so a stamp also replaces an id that the packet already has.
#pragma once

#include "base/span.h"
#include "trace_numbers.h"
#include "wire/varint.h"

struct sequence_stamp {
	uint8_t bytes[1 + VARINT_MAX_SIZE];
};

// Encodes the field into `stamp`, and returns the bytes to append.
static inline struct span sequence_stamp_encode(struct sequence_stamp *stamp, uint64_t id)
{
	stamp->bytes[0] = WIRE_TAG(TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, WIRE_VARINT);
	const uint8_t *end = varint_put(stamp->bytes + 1, id);
	return (struct span){ stamp->bytes, (size_t)(end - stamp->bytes) };
}
