// Joins a trace buffer's fragments into packets, one sequence after another.
#include "base/cleanup.h"
#include "service/chunk_store.h"

// A packet that is being put together.
struct assembly {
	struct span *pieces;
	size_t count, capacity;
	struct chunk *end; // holds the last piece
	uint16_t end_fragments;
	uint32_t end_offset;
};

enum outcome {
	READY,
	NOT_YET,
	BROKEN
};

static enum fragment_kind add_piece(struct assembly *packet, struct chunk *chunk, uint16_t index,
				    uint32_t offset)
{
	if (packet->count + 2 > packet->capacity) {
		packet->capacity = 2 * packet->capacity + 8;
		packet->pieces = xrealloc(packet->pieces, packet->capacity * sizeof(struct span));
	}
	struct span rest = { chunk->payload->data, chunk->payload->size };
	rest = span_from(rest, MIN(offset, rest.size));
	enum fragment_kind kind = smb_take_fragment(&rest, &packet->pieces[packet->count++]);
	packet->end = chunk;
	packet->end_fragments = index + 1;
	packet->end_offset = chunk->payload->size - (uint32_t)rest.size;
	return kind;
}

static bool gives_up_on_gap(const struct trace_buffer *buffer, struct sequence *sequence)
{
	if (!sequence->gap_since_ms)
		sequence->gap_since_ms = MAX(buffer->now_ms, 1);
	return buffer->is_final || !sequence->is_open ||
	       buffer->now_ms >= sequence->gap_since_ms + TRACE_BUFFER_GAP_WAIT_MS;
}

// Follows a packet that has its first piece into the chunks after it.
static enum outcome follow(const struct trace_buffer *buffer, struct assembly *packet)
{
	for (;;) {
		struct chunk *chunk = packet->end, *next = chunk->next;
		if (packet->end_fragments < chunk->fragment_count)
			return READY;
		if (chunk->flags & SMB_NEEDS_PATCHING) // which can only be for its last fragment
			return NOT_YET;
		if (!(chunk->flags & SMB_CONTINUES_IN_NEXT))
			return READY;
		if (next && next->id != chunk->id + 1)
			return gives_up_on_gap(buffer, chunk->sequence) ? BROKEN : NOT_YET;
		if (!next || (!next->fragment_count && (next->flags & CHUNK_INCOMPLETE)))
			return NOT_YET;
		if (!next->fragment_count || !(next->flags & SMB_CONTINUES_PREVIOUS) ||
		    add_piece(packet, next, 0, 0) != FRAGMENT_WHOLE)
			return BROKEN;
	}
}

static void finish_chunk(struct trace_buffer *buffer, struct sequence *sequence)
{
	buffer->stats.chunks_read++;
	buffer->stats.bytes_read += sequence->first->payload->size;
	chunk_store_advance(buffer, sequence);
}

// Moves on to a fragment that can be read. False if there is none for now.
static bool seek_fragment(struct trace_buffer *buffer, struct sequence *sequence)
{
	for (struct chunk *chunk;
	     (chunk = sequence->first) && chunk->serial <= buffer->last_serial_to_read;) {
		if (chunk->id != sequence->next_id) {
			if (!gives_up_on_gap(buffer, sequence))
				return false;
			sequence->lost = true;
			sequence_move_to(sequence, chunk->id);
		}
		if (sequence->fragments_read < chunk->fragment_count)
			return true;
		if (chunk->flags & CHUNK_INCOMPLETE) {
			if (sequence->is_open &&
			    !(chunk->next && gives_up_on_gap(buffer, sequence)))
				return false;
			sequence->lost = true;
		}
		finish_chunk(buffer, sequence);
	}
	return false;
}

// Puts together the packet that starts at the reading position. What is broken is skipped.
static enum outcome assemble(struct trace_buffer *buffer, struct sequence *sequence,
			     struct assembly *packet)
{
	struct chunk *chunk = sequence->first;
	packet->count = 0;
	enum fragment_kind kind =
		add_piece(packet, chunk, sequence->fragments_read, sequence->offset);
	if (kind != FRAGMENT_WHOLE) {
		buffer->stats.abandoned_packets += kind == FRAGMENT_ABANDONED;
		buffer->stats.abi_violations += kind == FRAGMENT_MALFORMED;
		sequence->fragments_read = UINT16_MAX; // nothing after it can be found
		return BROKEN;
	}

	uint32_t after_first = packet->end_offset;
	bool lacks_start = !sequence->fragments_read && (chunk->flags & SMB_CONTINUES_PREVIOUS);
	enum outcome outcome = lacks_start ? BROKEN : follow(buffer, packet);
	if (outcome == READY || (outcome == NOT_YET && sequence->is_open && !buffer->is_final))
		return outcome;
	sequence->fragments_read++;
	sequence->offset = after_first;
	return BROKEN;
}

// False if the visitor has had enough.
static bool read_sequence(struct trace_buffer *buffer, struct sequence *sequence,
			  packet_visitor *visit, void *context)
{
	struct assembly packet = { 0 };
	bool wants_more = true;
	while (wants_more && seek_fragment(buffer, sequence)) {
		enum outcome outcome = assemble(buffer, sequence, &packet);
		if (outcome == NOT_YET)
			break;
		if (outcome == BROKEN) {
			sequence->lost = true;
			continue;
		}
		if (spans_size(packet.pieces, packet.count)) {
			wants_more = visit(context, &(struct buffered_packet){
							    packet.pieces, packet.count,
							    &sequence->origin, sequence->lost });
			sequence->lost = false;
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
	for (struct sequence *sequence; (sequence = buffer->cursor);) {
		if (!read_sequence(buffer, sequence, visit, context))
			return false;
		buffer->cursor = sequence->next;
		chunk_store_free_if_unused(buffer, sequence);
	}
	return true;
}
