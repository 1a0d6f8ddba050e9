// The field trusted_packet_sequence_id, which a service appends to every packet. Of two values the
// later one counts, so a stamp also replaces an id that the packet already has.
#pragma once

#include "base/span.h"
#include "trace_numbers.h"
#include "wire/varint.h"

struct sequence_stamp {
	uint8_t bytes[2 + VARINT_MAX_SIZE];
};

// Encodes the field into `stamp`, and returns the bytes to append.
static inline struct span sequence_stamp_encode(struct sequence_stamp *stamp, uint64_t id)
{
	stamp->bytes[0] = WIRE_TAG(TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, WIRE_VARINT);
	const uint8_t *end = varint_put(stamp->bytes + 1, id);
	return (struct span){ stamp->bytes, (size_t)(end - stamp->bytes) };
}

// The same for the field machine_id.
static inline struct span machine_stamp_encode(struct sequence_stamp *stamp, uint32_t id)
{
	uint8_t *end = varint_put(stamp->bytes, WIRE_TAG(TRACE_PACKET_MACHINE_ID, WIRE_VARINT));
	end = varint_put32(end, id);
	return (struct span){ stamp->bytes, (size_t)(end - stamp->bytes) };
}
