// The field trusted_packet_sequence_id, which a service appends to every packet. Of two values the
// later one counts, so a stamp also replaces an id that the packet already has.
#pragma once

#include "base/span.h"
#include "trace_numbers.h"
#include "wire/varint.h"

struct sequence_stamp {
	uint8_t bytes[2 * VARINT_MAX_SIZE];
};

// Encodes the field into `stamp`, and returns the bytes to append.
static inline struct span sequence_stamp_encode(struct sequence_stamp *stamp, uint64_t id)
{
	const uint8_t *end =
		varint_put_field(stamp->bytes, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, id);
	return (struct span){ stamp->bytes, (size_t)(end - stamp->bytes) };
}

// The same for the field machine_id.
static inline struct span machine_stamp_encode(struct sequence_stamp *stamp, uint32_t id)
{
	const uint8_t *end = varint_put_field(stamp->bytes, TRACE_PACKET_MACHINE_ID, id);
	return (struct span){ stamp->bytes, (size_t)(end - stamp->bytes) };
}
