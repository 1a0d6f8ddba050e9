// One buffer of a session. Chunks go in as producers commit them, and whole packets come out. The
// chunks of one writer form a sequence, whose packets come out in order. Any chunk is safe input.
//
// Each chunk is an allocation of the size that its fragments use, and is freed when it has been
// read. So a buffer takes memory only for what is unread, and a clone shares the chunks' bytes.
//
// Untrusted producers may use all the room that is free, but only half of a full buffer, so that
// they cannot push out what the trusted ones wrote.
//
// chunk_store.c implements the writing and reassembly.c the reading. chunk_store.h describes the
// structure that the two share.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"
#include "ipc/smb.h"
#include "service/writer_stats.h"

enum {
	TRACE_BUFFER_MAX_WRITERS = 4096, // of one producer
	// How long reading waits for a missing chunk once later ones of its writer have arrived.
	TRACE_BUFFER_GAP_WAIT_MS = 5000,
};

// What Perfetto's TraceStats.BufferStats reports.
struct buffer_stats {
	uint64_t size, bytes_written, bytes_overwritten, bytes_read;
	uint64_t chunks_written, chunks_rewritten, chunks_out_of_order, chunks_read;
	uint64_t chunks_overwritten, chunks_discarded;
	uint64_t patches_succeeded, patches_failed, abi_violations, abandoned_packets;
	uint64_t complete_since_ms; // ours: no data from after this time has been overwritten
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
	struct span body; // what follows the header; may be in shared memory
	bool is_complete; // false if it was scraped while being written, and so will come again
	uint64_t now_ms;  // on the boot clock
};

struct trace_buffer;

// A full buffer overwrites its oldest chunks. With `discards` it refuses chunks instead, even after
// reading has made room. New sequences take their ids from the counter, which is borrowed.
struct trace_buffer *trace_buffer_create(uint64_t size, bool discards, uint32_t *last_sequence_id);
void trace_buffer_destroy(struct trace_buffer *buffer); // accepts NULL
// A read-only copy of the unread chunks, without those that are older than `since_ms`.
struct trace_buffer *trace_buffer_clone(const struct trace_buffer *buffer, uint64_t since_ms);
// Drops every chunk, without counting it. A buffer that discards then takes chunks again.
void trace_buffer_clear(struct trace_buffer *buffer);
// Drops the oldest chunks until at most `size` bytes are used. They count as overwritten.
void trace_buffer_shrink(struct trace_buffer *buffer, uint64_t size);

// Copies the chunk. One that cannot be stored is counted in the statistics.
void trace_buffer_write(struct trace_buffer *buffer, const struct incoming_chunk *incoming);

struct chunk_name {
	uint32_t producer_id, chunk_id;
	uint16_t writer_id;
};

// Overwrites 4 bytes at `offset` in the chunk's body. That is how a writer fills in the length of a
// nested message that ended after the chunk had been committed.
void trace_buffer_patch(struct trace_buffer *buffer, struct chunk_name name, uint64_t offset,
			struct span data);
// Clears the chunk's SMB_NEEDS_PATCHING, so that its last packet can be read.
void trace_buffer_end_patches(struct trace_buffer *buffer, struct chunk_name name);

// A chunk is as old as its arrival. This gives an earlier time to the named one and those after it.
void trace_buffer_backdate(struct trace_buffer *buffer, struct chunk_name first, uint64_t time_ms);
// Drops a writer's chunks from before that time. They count as overwritten.
void trace_buffer_drop_before(struct trace_buffer *buffer, uint32_t producer_id, uint16_t writer_id,
			      uint64_t time_ms);

// Ends the sequence of one writer, or of all a producer's writers. Its chunks can still be read,
// and later chunks with the same writer id start a new sequence.
void trace_buffer_close_writer(struct trace_buffer *buffer, uint32_t producer_id,
			       uint16_t writer_id);
void trace_buffer_close_producer(struct trace_buffer *buffer, uint32_t producer_id);

// Valid only during the call of the visitor.
struct buffered_packet {
	struct span *pieces; // has room for one more, which the visitor may fill
	size_t count;
	const struct packet_origin *origin;
	uint32_t loss_before; // TRACE_PACKET_DATA_LOSS_* bits; not 0 for the first packet of a
			      // sequence
};

// Returns false to pause the pass after this packet.
typedef bool packet_visitor(void *context, const struct buffered_packet *packet);

// Starts a read pass over what the buffer holds now. A final pass waits for no missing chunk or
// patch.
void trace_buffer_begin_read(struct trace_buffer *buffer, bool is_final, uint64_t now_ms);
// Consumes packets until `visit` returns false. True if the pass is over. The buffer may be written
// between two calls.
bool trace_buffer_read(struct trace_buffer *buffer, packet_visitor *visit, void *context);

const struct buffer_stats *trace_buffer_stats(const struct trace_buffer *buffer);
const struct writer_stats *trace_buffer_writer_stats(const struct trace_buffer *buffer);
// The bytes that count against the buffer's size, with the overhead of each chunk.
uint64_t trace_buffer_used(const struct trace_buffer *buffer);
