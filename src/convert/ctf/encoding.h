// The binary layout of the CTF 1.8 that we write; convert/ctf/metadata.h describes it to readers.
// Everything is little-endian and byte-aligned. A stream file is a row of packets:
//
//   offset  0  u32 magic              packet header
//           4  u32 stream class
//           8  u64 time of beginning  packet context
//          16  u64 time of end
//          24  u64 content size       in bits
//          32  u64 packet size        in bits; the same, since there is no padding
//          40  u64 events discarded   since the stream began
//          48  u32 CPU                only in CTF_CPU_STREAM
//              events...
//
// An event is a u16 class id, a u64 time, an s32 tid, and its fields. A number has its own size, a
// string ends with a NUL, a structure is its members, and a list is its elements, after a u32 count
// unless its length is fixed.
#pragma once

#include "base/bytes.h"
#include "reader/event.h"

enum {
	// Events with a CPU are in streams of the first class, and all others in one of the second.
	CTF_CPU_STREAM = 0,
	CTF_OTHER_STREAM = 1,

	// Offsets in a packet.
	CTF_AT_MAGIC = 0,
	CTF_AT_STREAM = 4,
	CTF_AT_BEGIN = 8,
	CTF_AT_END = 16,
	CTF_AT_CONTENT_BITS = 24,
	CTF_AT_PACKET_BITS = 32,
	CTF_AT_DISCARDED = 40,
	CTF_AT_CPU = 48,

	// Offsets in an event.
	CTF_EVENT_AT_TIME = 2,
	CTF_EVENT_AT_TID = 10,
	CTF_EVENT_HEADER_SIZE = 14,

	CTF_MAX_CLASSES = 1 << 16,
};

#define CTF_MAGIC UINT32_C(0xc1fc1fc1)

static inline size_t ctf_packet_header_size(unsigned stream_class)
{
	return CTF_AT_CPU + (stream_class == CTF_CPU_STREAM ? 4 : 0);
}

// An event's `count` fields. The members of a list or a structure are found by index in `all`.
struct ctf_fields {
	struct value *fields, *all;
	size_t count;
};

// A CTF event class fixes the types of all fields, so events of one name need a class for each
// shape.
struct ctf_shape {
	uint64_t hash; // of the types, and of the names of nested members but not of the fields
	size_t bytes;  // the most that the fields take when encoded
};

// The hash continues from the one given. A list whose elements differ in shape cannot be a CTF
// array, and is changed in place into a structure.
struct ctf_shape ctf_measure(const struct ctf_fields *fields, uint64_t hash);

// Encodes fields that have been measured, and returns their end. It may store up to 8 bytes past
// that end.
uint8_t *ctf_put_fields(uint8_t *out, struct ctf_fields fields);
