// The layout of the CTF 1.8 that we write: its metadata, and the values of an event. Everything is
// little-endian and starts on a byte.
#pragma once

#include "base/bytes.h"
#include "reader/event.h"

enum {
	// Events with a CPU are in streams of the first class, and all others in one of the second.
	CTF_CPU_STREAM = 0,
	CTF_OTHER_STREAM = 1,

	// A packet's header and context.
	CTF_AT_MAGIC = 0,
	CTF_AT_STREAM = 4,
	CTF_AT_BEGIN = 8,
	CTF_AT_END = 16,
	CTF_AT_CONTENT_BITS = 24,
	CTF_AT_PACKET_BITS = 32,
	CTF_AT_DISCARDED = 40,
	CTF_AT_CPU = 48,

	// An event's id in 2 bytes, its time in 8 and its thread in 4.
	CTF_EVENT_HEADER_SIZE = 14,
	CTF_MAX_CLASSES = 1 << 16,
};

#define CTF_MAGIC UINT32_C(0xc1fc1fc1)

static inline size_t ctf_packet_header_size(unsigned stream_class)
{
	return CTF_AT_CPU + (stream_class == CTF_CPU_STREAM ? 4 : 0);
}

// An event's fields, and the array in which their members are.
struct ctf_fields {
	struct value *fields, *all;
	size_t count;
};

// What decides an event's class besides the names of its own fields, and the most that it takes.
struct ctf_shape {
	uint64_t hash;
	size_t bytes;
};

// The hash goes on from the one given. Turns a list whose elements differ in shape into a
// structure.
struct ctf_shape ctf_measure(const struct ctf_fields *fields, uint64_t hash);

// These take measured fields. The first stores up to 8 bytes past the end that it returns.
uint8_t *ctf_put_fields(uint8_t *out, struct ctf_fields fields);
void ctf_declare_event(struct buffer *metadata, const char *name, unsigned id,
		       unsigned stream_class, struct ctf_fields fields);

// All that comes before the events. The texts may be NULL.
void ctf_declare_trace(struct buffer *metadata, const char *release, const char *machine,
		       bool is_kernel);
