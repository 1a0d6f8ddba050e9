// The reading half of trace_buffer.h: joins fragments into packets, one sequence after another.
//
// A packet that does not fit into its chunk goes on in the chunks with the next ids:
//
//   chunk 7                 chunk 8                  chunk 9
//   | A | B | C, start |    | C, middle |            | C, end | D |
//   CONTINUES_IN_NEXT       CONTINUES_PREVIOUS       CONTINUES_PREVIOUS
//                           CONTINUES_IN_NEXT
//
// Nothing is copied: a packet is a list of pieces that point into the chunks' payloads.
#include "base/cleanup.h"
#include "service/chunk_store.h"

// A packet that is being put together.
struct assembly {
	struct span *pieces;
	size_t count, capacity;
	// The read position after the last piece.
	struct chunk *end;
	uint16_t end_fragments;
	uint32_t end_offset;
};

enum packet_state {
	PACKET_READY,
	PACKET_PENDING, // a chunk or a patch may yet arrive
	PACKET_BROKEN,
};

// Adds the chunk's fragment number `index`, which starts at `offset`.
static enum fragment_kind add_piece(struct assembly *packet, struct chunk *chunk, uint16_t index,
				    uint32_t offset)
{
	// The visitor is promised room for one piece of its own.
	if (packet->count + 2 > packet->capacity) {
		packet->capacity = 2 * packet->capacity + 8;
		packet->pieces = xrealloc(packet->pieces, packet->capacity * sizeof(struct span));
	}
	// A chunk that came again can be shorter than the copy from which the offset stems.
	struct span rest = { chunk->payload->data, chunk->payload->size };
	rest = span_from(rest, MIN(offset, rest.size));
	enum fragment_kind kind = smb_take_fragment(&rest, &packet->pieces[packet->count++]);
	packet->end = chunk;
	packet->end_fragments = index + 1;
	packet->end_offset = chunk->payload->size - (uint32_t)rest.size;
	return kind;
}

// True if reading should wait no longer for a missing chunk. The first call starts the wait.
static bool gap_has_expired(const struct trace_buffer *buffer, struct sequence *sequence)
{
	if (!sequence->gap_since_ms)
		sequence->gap_since_ms = MAX(buffer->now_ms, 1);
	return buffer->is_final || !sequence->is_open ||
	       buffer->now_ms >= sequence->gap_since_ms + TRACE_BUFFER_GAP_WAIT_MS;
}

// Adds the rest of a packet, which has its first piece, from the chunks that follow.
static enum packet_state add_continuations(const struct trace_buffer *buffer,
					   struct assembly *packet)
{
	for (;;) {
		struct chunk *chunk = packet->end, *next = chunk->next;
		// Only a chunk's last fragment can need a patch, or be continued.
		if (packet->end_fragments < chunk->fragment_count)
			return PACKET_READY;
		if (chunk->flags & SMB_NEEDS_PATCHING)
			return PACKET_PENDING;
		if (!(chunk->flags & SMB_CONTINUES_IN_NEXT))
			return PACKET_READY;

		if (!next)
			return PACKET_PENDING;
		if (next->id != chunk->id + 1)
			return gap_has_expired(buffer, chunk->sequence) ? PACKET_BROKEN
									: PACKET_PENDING;
		if (!next->fragment_count)
			return (next->flags & CHUNK_INCOMPLETE) ? PACKET_PENDING : PACKET_BROKEN;
		if (!(next->flags & SMB_CONTINUES_PREVIOUS) ||
		    add_piece(packet, next, 0, 0) != FRAGMENT_WHOLE)
			return PACKET_BROKEN;
	}
}

static void finish_chunk(struct trace_buffer *buffer, struct sequence *sequence)
{
	buffer->stats.chunks_read++;
	buffer->stats.bytes_read += sequence->first->payload->size;
	writer_stats_add(&buffer->writers, sequence->origin.sequence_id,
			 sequence->first->payload->size);
	chunk_store_advance(buffer, sequence);
}

// Moves the read position to an unread fragment of the sequence's first chunk, and frees the chunks
// that it passes. False if this pass has no such fragment.
static bool seek_fragment(struct trace_buffer *buffer, struct sequence *sequence)
{
	for (;;) {
		struct chunk *chunk = sequence->first;
		if (!chunk || chunk->serial > buffer->last_serial_to_read)
			return false;
		if (chunk->id != sequence->next_id) {
			if (!gap_has_expired(buffer, sequence))
				return false;
			SEQUENCE_LOSES(sequence, READ_GAP);
			sequence_move_to(sequence, chunk->id);
		}
		if (sequence->fragments_read < chunk->fragment_count)
			return true;
		if (chunk->flags & CHUNK_INCOMPLETE) {
			// Wait for the rest of the chunk while its writer exists. Once a later
			// chunk has arrived, the rest is overdue, and is treated as a gap.
			if (sequence->is_open &&
			    (!chunk->next || !gap_has_expired(buffer, sequence)))
				return false;
			SEQUENCE_LOSES(sequence, PRESENT);
		}
		finish_chunk(buffer, sequence);
	}
}

// Puts together the packet at the read position. The position moves only for a broken packet: past
// its first fragment, so that any others are then dropped for want of a start.
static enum packet_state assemble(struct trace_buffer *buffer, struct sequence *sequence,
				  struct assembly *packet)
{
	struct chunk *chunk = sequence->first;
	packet->count = 0;
	enum fragment_kind kind =
		add_piece(packet, chunk, sequence->fragments_read, sequence->offset);
	if (kind != FRAGMENT_WHOLE) {
		if (kind == FRAGMENT_ABANDONED) {
			buffer->stats.abandoned_packets++;
			SEQUENCE_LOSES(sequence, WRITER_ABORT);
		} else {
			buffer->stats.abi_violations++;
			SEQUENCE_LOSES(sequence, CHUNK_CORRUPTED);
		}
		// Without this fragment's size, the later ones of the chunk cannot be found.
		sequence->fragments_read = UINT16_MAX;
		return PACKET_BROKEN;
	}

	uint32_t after_first = packet->end_offset;
	bool lacks_start = !sequence->fragments_read && (chunk->flags & SMB_CONTINUES_PREVIOUS);
	if (!lacks_start) {
		enum packet_state state = add_continuations(buffer, packet);
		if (state == PACKET_READY)
			return state;
		if (state == PACKET_PENDING && sequence->is_open && !buffer->is_final)
			return state;
	}
	const struct chunk *next = packet->end->next;
	if (lacks_start)
		SEQUENCE_LOSES(sequence, ORPHAN_CONTINUATION);
	else if (next && next->id != packet->end->id + 1)
		SEQUENCE_LOSES(sequence, REASSEMBLY_GAP);
	else
		SEQUENCE_LOSES(sequence, REASSEMBLY_BROKEN_CHAIN);
	sequence->fragments_read++;
	sequence->offset = after_first;
	return PACKET_BROKEN;
}

// False if the visitor has paused the pass.
static bool read_sequence(struct trace_buffer *buffer, struct sequence *sequence,
			  packet_visitor *visit, void *context)
{
	struct assembly packet = { 0 };
	bool wants_more = true;
	while (wants_more && seek_fragment(buffer, sequence)) {
		enum packet_state state = assemble(buffer, sequence, &packet);
		if (state == PACKET_PENDING)
			break;
		if (state == PACKET_BROKEN)
			continue;
		if (spans_size(packet.pieces, packet.count)) {
			const struct buffered_packet whole = {
				.pieces = packet.pieces,
				.count = packet.count,
				.origin = &sequence->origin,
				.loss_before = sequence->loss,
			};
			wants_more = visit(context, &whole);
			sequence->loss = 0;
		}
		while (sequence->first != packet.end)
			finish_chunk(buffer, sequence);
		sequence->fragments_read = packet.end_fragments;
		sequence->offset = packet.end_offset;
	}
	free(packet.pieces);
	return wants_more;
}

void trace_buffer_begin_read(struct trace_buffer *buffer, bool is_final, uint64_t now_ms)
{
	buffer->cursor = buffer->first;
	buffer->last_serial_to_read = buffer->serial;
	buffer->is_final = is_final;
	buffer->now_ms = now_ms;
}

bool trace_buffer_read(struct trace_buffer *buffer, packet_visitor *visit, void *context)
{
	while (buffer->cursor) {
		struct sequence *sequence = buffer->cursor;
		if (!read_sequence(buffer, sequence, visit, context))
			return false;
		buffer->cursor = sequence->next;
		chunk_store_free_if_unused(buffer, sequence);
	}
	return true;
}

const struct writer_stats *trace_buffer_writer_stats(const struct trace_buffer *buffer)
{
	return &buffer->writers;
}
