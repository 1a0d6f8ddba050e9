// One buffer of a session. Chunks go in as producers commit them; whole packets come out.
//
// Each chunk is an allocation of the size that its fragments use, and goes when it has been read.
// So memory follows what is unread, and a clone costs no copy. Any chunk is safe input.
//
// Untrusted producers may use all the room that is free, but in a full buffer only half. So they
// cannot flush out what the trusted ones wrote.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"
#include "ipc/smb.h"

enum {
	TRACE_BUFFER_MAX_WRITERS = 4096, // of one producer
	TRACE_BUFFER_GAP_WAIT_MS = 5000, // for a chunk that is missing before others of its writer
};

struct buffer_stats {
	uint64_t size, bytes_written, bytes_overwritten, bytes_read;
	uint64_t chunks_written, chunks_rewritten, chunks_out_of_order, chunks_read;
	uint64_t chunks_overwritten, chunks_discarded;
	uint64_t patches_succeeded, patches_failed, abi_violations, abandoned_packets;
};

enum trust {
	TRUSTED,
	UNTRUSTED,
	TRUST_COUNT
};

// What the service knows of a sequence, as opposed to what its producer claims.
struct packet_origin {
	uint32_t producer_id, uid, pid;
	enum trust trust;
	uint32_t sequence_id; // filled in by the buffer
};

struct incoming_chunk {
	struct packet_origin origin;
	struct smb_chunk_header header;
	struct span body; // after the header; it may be in shared memory
	bool is_complete; // else it is still being written, and will come again
	uint64_t now_ms;
};

struct trace_buffer;

// When full, it overwrites its oldest chunks, or with `discards` takes no more, ever. New sequences
// take their ids from a counter, which is borrowed.
struct trace_buffer *trace_buffer_create(uint64_t size, bool discards, uint32_t *last_sequence_id);
void trace_buffer_destroy(struct trace_buffer *buffer); // accepts NULL
// A read-only copy of the unread chunks, without those that arrived before `since_ms`.
struct trace_buffer *trace_buffer_clone(const struct trace_buffer *buffer, uint64_t since_ms);
void trace_buffer_clear(struct trace_buffer *buffer);
// Drops the oldest chunks until no more than that is used. They count as overwritten.
void trace_buffer_shrink(struct trace_buffer *buffer, uint64_t size);

void trace_buffer_write(struct trace_buffer *buffer, const struct incoming_chunk *incoming);

struct chunk_name {
	uint32_t producer_id, chunk_id;
	uint16_t writer_id;
};
// The offset counts from the chunk's body.
void trace_buffer_patch(struct trace_buffer *buffer, struct chunk_name name, uint64_t offset,
			struct span data);
void trace_buffer_end_patches(struct trace_buffer *buffer, struct chunk_name name);

// Later chunks with the same writer id start a new sequence.
void trace_buffer_close_writer(struct trace_buffer *buffer, uint32_t producer_id,
			       uint16_t writer_id);
void trace_buffer_close_producer(struct trace_buffer *buffer, uint32_t producer_id);

struct buffered_packet {
	struct span *pieces; // with room for one more
	size_t count;
	const struct packet_origin *origin;
	bool follows_loss; // or is the first of its sequence
};

// Starts a pass over what the buffer holds now. A final pass waits for no missing part.
void trace_buffer_begin_read(struct trace_buffer *buffer, bool is_final, uint64_t now_ms);
// Consumes packets until `visit` returns false. True if the pass is over. Writes may come between
// two calls.
typedef bool packet_visitor(void *context, const struct buffered_packet *packet);
bool trace_buffer_read(struct trace_buffer *buffer, packet_visitor *visit, void *context);

const struct buffer_stats *trace_buffer_stats(const struct trace_buffer *buffer);
uint64_t trace_buffer_used(const struct trace_buffer *buffer);
