// The inside of a trace buffer, shared by chunk_store.c (writing) and reassembly.c (reading).
//
// Every chunk is on two doubly linked lists. Its sequence orders the chunks of one writer by id,
// for reading. Its share orders the chunks of one level of trust by arrival, for overwriting.
//
//   buffer->first
//        |
//   sequence A:  A7 <-> A8 <-> A10       A9 is missing, and may yet arrive: a gap
//        |
//   sequence B:  B0 <-> B1
//
//   shares[TRUSTED]:    oldest  A7 <-> A10 <-> A8  newest
//   shares[UNTRUSTED]:  oldest  B0 <-> B1          newest
//
// The life of a chunk, by its flags:
//
//      scraped while                  committed
//      being written                  |       |
//            |                        v       |
//            v          committed   NEEDS_    |
//   .-> INCOMPLETE ---------------> PATCHING  |
//   |    |   |                        |       |
//   '----'   |             last patch v       v
//   scraped  '----------------------> complete ------> freed, once it has been read
//   again            committed
//
// A copy that comes again replaces the stored one. In the first two states every fragment but the
// last can be read already. In any state a chunk can be evicted, to make room or to clear the
// buffer.
#pragma once

#include "base/map.h"
#include "service/trace_buffer.h"
#include "trace_numbers.h"

// A chunk's fragments. A clone shares them with its original.
struct payload {
	uint32_t references, size;
	uint8_t data[];
};

// Our own flag beside enum smb_chunk_flag: the chunk will come again, with more fragments.
enum {
	CHUNK_INCOMPLETE = 1 << 7
};

struct chunk {
	struct chunk *older, *newer;   // in its share
	struct chunk *previous, *next; // in its sequence
	struct sequence *sequence;
	struct payload *payload;
	uint64_t serial;  // the order of arrival; a copy that comes again keeps that of the first
	uint64_t time_ms; // none of its data is newer
	uint32_t id;
	uint16_t fragment_count; // without the unfinished last one of an incomplete chunk
	uint8_t flags;
};

// The chunks of one writer. A sequence is freed when it has neither chunks nor a writer.
struct sequence {
	struct sequence *previous, *next;
	struct chunk *first, *last;
	struct packet_origin origin;
	uint16_t writer_id;
	bool is_open; // the writer exists, so more chunks can come

	// The read position, which never moves back. The chunk `next_id` need not have arrived, and
	// no stored chunk is before it.
	uint32_t next_id;
	uint32_t offset; // of the next fragment in that chunk's payload
	uint16_t fragments_read;
	uint32_t loss; // TRACE_PACKET_DATA_LOSS_* bits, for what was lost since the last packet
		       // that was read
	uint64_t gap_since_ms; // when reading began to wait for a missing chunk, or 0
};

// The chunks of all trusted producers, or of all the others.
struct share {
	struct chunk *oldest, *newest;
	uint64_t used;	// bytes, with the overhead of each chunk
	bool is_closed; // it takes no more: it has overflowed in a buffer that discards
};

struct trace_buffer {
	struct buffer_stats stats;
	struct writer_stats writers;
	bool discards;
	uint32_t *last_sequence_id;
	struct share shares[TRUST_COUNT];
	struct sequence *first, *last;
	uint64_t serial; // of the latest chunk

	// Producers choose the ids in the keys of these maps, and could make them collide. So each
	// key is multiplied by this secret, which is odd so that distinct keys stay distinct.
	uint64_t salt;
	struct map chunks;	   // by sequence id and chunk id
	struct map open_sequences; // by producer id and writer id

	// The current read pass.
	struct sequence *cursor;
	uint64_t last_serial_to_read, now_ms;
	bool is_final;
};

// Frees the first chunk of a sequence, and moves the read position to the id after it.
void chunk_store_advance(struct trace_buffer *buffer, struct sequence *sequence);
// Frees the sequence if it has neither chunks nor a writer.
void chunk_store_free_if_unused(struct trace_buffer *buffer, struct sequence *sequence);

// Moves the read position to the start of the chunk `id`.
static inline void sequence_move_to(struct sequence *sequence, uint32_t id)
{
	sequence->next_id = id;
	sequence->offset = sequence->fragments_read = 0;
	sequence->gap_since_ms = 0;
}

#define SEQUENCE_LOSES(sequence, reason) \
	((sequence)->loss |= TRACE_PACKET_DATA_LOSS_PRESENT | TRACE_PACKET_DATA_LOSS_##reason)
