// The inside of a trace buffer, shared by the file that fills it and the one that reads it.
#pragma once

#include "base/map.h"
#include "service/trace_buffer.h"

// A clone shares these with its original.
struct payload {
	uint32_t references, size;
	uint8_t data[];
};

// Beside the flags of shared memory: more fragments are to come under the same chunk id.
enum {
	CHUNK_INCOMPLETE = 1 << 7
};

struct chunk {
	struct chunk *older, *newer;   // in its share, by arrival
	struct chunk *previous, *next; // in its sequence, by id
	struct sequence *sequence;
	struct payload *payload;
	uint64_t serial, arrival_ms;
	uint32_t id;
	uint16_t fragment_count;
	uint8_t flags;
};

struct sequence {
	struct sequence *previous, *next;
	struct chunk *first, *last;
	struct packet_origin origin;
	uint16_t writer_id;
	bool is_open; // its writer exists
	// Where reading goes on. That chunk need not have arrived.
	uint32_t next_id, offset;
	uint16_t fragments_read;
	bool lost;	       // since the last packet that was read
	uint64_t gap_since_ms; // 0 unless reading waits for a missing chunk
};

// The chunks of the trusted producers, or of the others.
struct share {
	struct chunk *oldest, *newest;
	uint64_t used;
	bool is_closed; // it has overflowed, in a buffer that discards
};

struct trace_buffer {
	struct buffer_stats stats;
	bool discards;
	uint32_t *last_sequence_id;
	struct share shares[TRUST_COUNT];
	struct sequence *first, *last;
	// Producers choose the keys, so they are multiplied by an odd secret.
	uint64_t salt;
	struct map chunks, open_sequences;

	// The read pass.
	struct sequence *cursor;
	uint64_t serial, last_serial_to_read, now_ms;
	bool is_final;
};

// Removes the first chunk of a sequence, and goes on after it.
void chunk_store_advance(struct trace_buffer *buffer, struct sequence *sequence);
// Frees the sequence if it has neither chunks nor a writer.
void chunk_store_free_if_unused(struct trace_buffer *buffer, struct sequence *sequence);

static inline void sequence_move_to(struct sequence *sequence, uint32_t id)
{
	sequence->next_id = id;
	sequence->offset = sequence->fragments_read = 0;
	sequence->gap_since_ms = 0;
}
