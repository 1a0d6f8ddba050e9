// The writing half of trace_buffer.h: keeps a buffer's chunks in order, and within its size.
// chunk_store.h draws the lists and the states of a chunk.
//
// clang's analyzer does not see that remove_chunk unlinks what it frees, hence the NOLINT marks.
#include "service/chunk_store.h"

#include "base/cleanup.h"
#include "base/random.h"

enum {
	// What a chunk's struct and its place in the map cost the buffer, beside its payload.
	CHUNK_OVERHEAD = 128,
	// How many chunks of its writer may overtake a chunk. This bounds the search for its place.
	MAX_DISORDER = 256,
	PATCH_SIZE = 4,
};

static uint64_t writer_key(const struct trace_buffer *buffer, uint32_t producer_id,
			   uint16_t writer_id)
{
	return ((uint64_t)producer_id << 16 | writer_id) * buffer->salt;
}

// No writer has the id 0, so its slot in open_sequences holds the number of the producer's writers.
static uint64_t writer_count_key(const struct trace_buffer *buffer, uint32_t producer_id)
{
	return writer_key(buffer, producer_id, 0);
}

static uint64_t chunk_key(const struct trace_buffer *buffer, const struct sequence *sequence,
			  uint32_t id)
{
	return ((uint64_t)sequence->origin.sequence_id << 32 | id) * buffer->salt;
}

static struct chunk *find_chunk(const struct trace_buffer *buffer, const struct sequence *sequence,
				uint32_t id)
{
	return map_get_pointer(&buffer->chunks, chunk_key(buffer, sequence, id));
}

static struct sequence *find_sequence(const struct trace_buffer *buffer, uint32_t producer_id,
				      uint16_t writer_id)
{
	if (!writer_id)
		return NULL;
	return map_get_pointer(&buffer->open_sequences, writer_key(buffer, producer_id, writer_id));
}

// Chunk ids wrap around, so `a` is before `b` if their difference is negative in 32 bits.
static bool is_before(uint32_t a, uint32_t b)
{
	return (a - b) >> 31;
}

static uint64_t chunk_cost(const struct chunk *chunk)
{
	return (uint64_t)chunk->payload->size + CHUNK_OVERHEAD;
}

// Appends a copy of `model`, without its chunks, to the buffer's sequences.
static struct sequence *add_sequence(struct trace_buffer *buffer, struct sequence model)
{
	struct sequence *sequence = xmalloc(sizeof(*sequence));
	*sequence = model;
	sequence->first = sequence->last = NULL;
	sequence->next = NULL;
	sequence->previous = buffer->last;
	if (buffer->last)
		buffer->last->next = sequence;
	else
		buffer->first = sequence;
	buffer->last = sequence;
	return sequence;
}

void chunk_store_free_if_unused(struct trace_buffer *buffer, struct sequence *sequence)
{
	if (sequence->is_open || sequence->first)
		return;
	if (buffer->cursor == sequence)
		buffer->cursor = sequence->next;
	if (sequence->previous)
		sequence->previous->next = sequence->next;
	else
		buffer->first = sequence->next;
	if (sequence->next)
		sequence->next->previous = sequence->previous;
	else
		buffer->last = sequence->previous;
	free(sequence);
}

// Puts the chunk after `previous`, or first if that is NULL.
static void sequence_insert(struct sequence *sequence, struct chunk *chunk, struct chunk *previous)
{
	chunk->previous = previous;
	if (previous) {
		chunk->next = previous->next;
		previous->next = chunk;
	} else {
		chunk->next = sequence->first;
		sequence->first = chunk;
	}
	if (chunk->next)
		chunk->next->previous = chunk;
	else
		sequence->last = chunk;
}

static void sequence_remove(struct sequence *sequence, struct chunk *chunk)
{
	if (chunk->previous)
		chunk->previous->next = chunk->next;
	else
		sequence->first = chunk->next;
	if (chunk->next)
		chunk->next->previous = chunk->previous;
	else
		sequence->last = chunk->previous;
}

static void share_append(struct share *share, struct chunk *chunk)
{
	chunk->older = share->newest;
	chunk->newer = NULL;
	if (share->newest)
		share->newest->newer = chunk;
	else
		share->oldest = chunk;
	share->newest = chunk;
	share->used += chunk_cost(chunk);
}

static void share_remove(struct share *share, struct chunk *chunk)
{
	if (chunk->older)
		chunk->older->newer = chunk->newer;
	else
		share->oldest = chunk->newer;
	if (chunk->newer)
		chunk->newer->older = chunk->older;
	else
		share->newest = chunk->older;
	share->used -= chunk_cost(chunk);
}

// Stores a copy of `model`, which takes a reference to the payload, after `previous` in its
// sequence, or first if that is NULL.
static void add_chunk(struct trace_buffer *buffer, struct chunk model, struct chunk *previous)
{
	struct chunk *chunk = xmalloc(sizeof(*chunk));
	struct sequence *sequence = model.sequence;
	*chunk = model;
	chunk->payload->references++;
	sequence_insert(sequence, chunk, previous);
	share_append(&buffer->shares[sequence->origin.trust], chunk);
	map_set(&buffer->chunks, chunk_key(buffer, sequence, chunk->id), (uintptr_t)chunk);
}

static void remove_chunk(struct trace_buffer *buffer, struct chunk *chunk)
{
	struct sequence *sequence = chunk->sequence;
	sequence_remove(sequence, chunk);
	share_remove(&buffer->shares[sequence->origin.trust], chunk);
	map_remove(&buffer->chunks, chunk_key(buffer, sequence, chunk->id));
	if (--chunk->payload->references == 0)
		free(chunk->payload);
	free(chunk);
}

// NULL if the buffer is empty.
static struct chunk *oldest_chunk(const struct trace_buffer *buffer)
{
	struct chunk *trusted = buffer->shares[TRUSTED].oldest;
	struct chunk *untrusted = buffer->shares[UNTRUSTED].oldest;
	if (!trusted || (untrusted && untrusted->serial < trusted->serial))
		return untrusted;
	return trusted;
}

void chunk_store_advance(struct trace_buffer *buffer, struct sequence *sequence)
{
	sequence_move_to(sequence, sequence->first->id + 1);
	remove_chunk(buffer, sequence->first);
}

enum eviction {
	EVICT_FOR_ROOM, // counts as overwritten
	EVICT_TO_CLEAR, // the consumer does not want the data
};

static void note_incomplete(struct trace_buffer *buffer, uint64_t until_ms)
{
	buffer->stats.complete_since_ms = MAX(buffer->stats.complete_since_ms, until_ms);
}

// Drops a sequence's first chunk, and may free the sequence. The first chunk goes even if a later
// one arrived before it, because reading cannot move back to a chunk that it has passed.
static void evict(struct trace_buffer *buffer, struct sequence *sequence, enum eviction reason)
{
	struct chunk *chunk = sequence->first;
	bool was_read =
		chunk->id == sequence->next_id && sequence->fragments_read >= chunk->fragment_count;
	if (reason == EVICT_FOR_ROOM && !was_read) {
		note_incomplete(buffer, chunk->time_ms);
		buffer->stats.chunks_overwritten++;
		buffer->stats.bytes_overwritten += chunk->payload->size;
	}
	if (chunk->flags & CHUNK_INCOMPLETE) {
		// This chunk will come again with all of its fragments, so the read position must
		// not pass its id. Fragments that were dropped for room can be read then. Those
		// that were cleared must not return, so the read position moves behind them.
		if (reason == EVICT_TO_CLEAR && !was_read) {
			sequence_move_to(sequence, chunk->id);
			sequence->fragments_read = chunk->fragment_count;
			sequence->offset = chunk->payload->size;
			SEQUENCE_LOSES(sequence, PRESENT);
		}
		remove_chunk(buffer, chunk);
	} else {
		if (!was_read && reason == EVICT_FOR_ROOM)
			SEQUENCE_LOSES(sequence, OVERWRITE);
		else if (!was_read)
			SEQUENCE_LOSES(sequence, PRESENT);
		chunk_store_advance(buffer, sequence);
	}
	chunk_store_free_if_unused(buffer, sequence);
}

struct trace_buffer *trace_buffer_create(uint64_t size, bool discards, uint32_t *last_sequence_id)
{
	struct trace_buffer *buffer = xmalloc(sizeof(*buffer));
	*buffer = (struct trace_buffer){ .stats.size = size, .discards = discards };
	buffer->last_sequence_id = last_sequence_id;
	random_fill(&buffer->salt, sizeof(buffer->salt));
	buffer->salt |= 1;
	return buffer;
}

void trace_buffer_destroy(struct trace_buffer *buffer)
{
	if (!buffer)
		return;
	FOR_EACH_LINKED(sequence, buffer->first) {
		FOR_EACH_LINKED(chunk, sequence->first)
			remove_chunk(buffer, chunk);
		free(sequence);
	}
	map_deinit(&buffer->chunks);
	map_deinit(&buffer->open_sequences);
	writer_stats_deinit(&buffer->writers);
	free(buffer);
}

struct trace_buffer *trace_buffer_clone(const struct trace_buffer *buffer, uint64_t since_ms)
{
	struct trace_buffer *clone = trace_buffer_create(buffer->stats.size, true, NULL);
	clone->stats = buffer->stats;
	clone->serial = buffer->serial;
	clone->shares[TRUSTED].is_closed = clone->shares[UNTRUSTED].is_closed = true;
	FOR_EACH_LINKED(sequence, buffer->first) {
		struct sequence *copy = NULL;
		FOR_EACH_LINKED(chunk, sequence->first) {
			// Only the front of a sequence is left out, so that the copy gets no new
			// gap.
			if (!copy && chunk->time_ms < since_ms) {
				note_incomplete(clone, chunk->time_ms);
				continue;
			}
			if (!copy)
				copy = add_sequence(clone, *sequence);
			struct chunk model = *chunk;
			model.sequence = copy;
			add_chunk(clone, model, copy->last);
		}
	}
	return clone;
}

void trace_buffer_clear(struct trace_buffer *buffer)
{
	for (const struct chunk *chunk; (chunk = oldest_chunk(buffer));) {
		// NOLINTNEXTLINE(clang-analyzer-unix.Malloc)
		evict(buffer, chunk->sequence, EVICT_TO_CLEAR);
	}
	buffer->shares[TRUSTED].is_closed = buffer->shares[UNTRUSTED].is_closed = false;
}

// The sequence whose first chunk arrived earliest. A clone's shares are in the order of copying,
// not of arrival, so this looks at every sequence.
static struct sequence *oldest_sequence(const struct trace_buffer *buffer, bool only_untrusted)
{
	struct sequence *oldest = NULL;
	FOR_EACH_LINKED(sequence, buffer->first) {
		if (!sequence->first || (only_untrusted && sequence->origin.trust == TRUSTED))
			continue;
		if (!oldest || sequence->first->serial < oldest->first->serial)
			oldest = sequence;
	}
	return oldest;
}

void trace_buffer_shrink(struct trace_buffer *buffer, uint64_t size)
{
	while (trace_buffer_used(buffer) > size) {
		bool only_untrusted = buffer->shares[UNTRUSTED].used > size / 2;
		// NOLINTNEXTLINE(clang-analyzer-unix.Malloc)
		evict(buffer, oldest_sequence(buffer, only_untrusted), EVICT_FOR_ROOM);
	}
}

void trace_buffer_backdate(struct trace_buffer *buffer, struct chunk_name first, uint64_t time_ms)
{
	struct sequence *sequence = find_sequence(buffer, first.producer_id, first.writer_id);
	for (struct chunk *chunk = sequence ? sequence->last : NULL;
	     chunk && !is_before(chunk->id, first.chunk_id); chunk = chunk->previous)
		chunk->time_ms = MIN(chunk->time_ms, time_ms);
}

void trace_buffer_drop_before(struct trace_buffer *buffer, uint32_t producer_id, uint16_t writer_id,
			      uint64_t time_ms)
{
	struct sequence *sequence = find_sequence(buffer, producer_id, writer_id);
	note_incomplete(buffer, time_ms);
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a sequence that is open is not freed
	while (sequence && sequence->first && sequence->first->time_ms < time_ms)
		evict(buffer, sequence, EVICT_FOR_ROOM);
}

// Finds or makes the sequence of the chunk's writer. NULL if the writer id is 0, or if the producer
// has too many writers.
static struct sequence *open_sequence(struct trace_buffer *buffer,
				      const struct incoming_chunk *incoming)
{
	uint32_t producer_id = incoming->origin.producer_id;
	uint16_t writer_id = incoming->header.writer_id;
	struct sequence *sequence = find_sequence(buffer, producer_id, writer_id);
	if (sequence)
		return sequence;
	uint64_t count_key = writer_count_key(buffer, producer_id);
	uint64_t count = map_get(&buffer->open_sequences, count_key);
	if (!writer_id || count == TRACE_BUFFER_MAX_WRITERS)
		return NULL;

	// A writer numbers its chunks from 0, but its first ones can arrive in any order. So after
	// a low id, reading waits for those before it. After a high one they are not expected.
	uint32_t id = incoming->header.chunk_id;
	sequence =
		add_sequence(buffer, (struct sequence){ .origin = incoming->origin,
							.writer_id = writer_id,
							.is_open = true,
							.next_id = id > MAX_DISORDER ? id : 0,
							.loss = TRACE_PACKET_DATA_LOSS_PRESENT });
	sequence->origin.sequence_id = ++*buffer->last_sequence_id;
	map_set(&buffer->open_sequences, count_key, count + 1);
	map_set(&buffer->open_sequences, writer_key(buffer, producer_id, writer_id),
		(uintptr_t)sequence);
	return sequence;
}

// Sets *previous to the chunk that the chunk `id` goes after, or to NULL if it goes first. False if
// that takes a search through more than MAX_DISORDER chunks.
static bool find_place(const struct trace_buffer *buffer, const struct sequence *sequence,
		       uint32_t id, struct chunk **previous)
{
	*previous = find_chunk(buffer, sequence, id - 1);
	if (*previous || !sequence->first || is_before(id, sequence->first->id))
		return true;
	*previous = sequence->last;
	for (int steps = 0; *previous && is_before(id, (*previous)->id); steps++) {
		if (steps == MAX_DISORDER)
			return false;
		*previous = (*previous)->previous;
	}
	return true;
}

// The bytes of `body` that its fragments take. The header of a bad fragment is included, so that
// reading finds out what is wrong. The producer can still change the chunk before it is copied, so
// the result only decides how much to copy, and reading checks the copy again.
static size_t used_size(struct span body, size_t fragment_count)
{
	struct span rest = body, fragment;
	for (size_t i = 0; i < fragment_count; i++)
		if (smb_take_fragment(&rest, &fragment) != FRAGMENT_WHOLE)
			return body.size - rest.size + MIN(rest.size, SMB_FRAGMENT_HEADER_SIZE);
	return body.size - rest.size;
}

static struct chunk chunk_from_header(const struct incoming_chunk *incoming)
{
	struct chunk chunk = {
		.id = incoming->header.chunk_id,
		.fragment_count = incoming->header.fragment_count,
		.flags = incoming->header.flags,
		.time_ms = incoming->now_ms,
	};
	if (!incoming->is_complete) {
		// The last fragment is still growing. Leave it out, with the flags that describe
		// it.
		if (chunk.fragment_count)
			chunk.fragment_count--;
		chunk.flags = (chunk.flags & SMB_CONTINUES_PREVIOUS) | CHUNK_INCOMPLETE;
	}
	return chunk;
}

// A scraped chunk comes again with each later scrape, and with its commit. True if this copy adds
// nothing to what has been read, or to the stored copy `old`, which may be NULL.
static bool is_repeat(const struct chunk *chunk, const struct chunk *old)
{
	if (is_before(chunk->id, chunk->sequence->next_id))
		return true;
	if (!old)
		return false;
	if (!(old->flags & CHUNK_INCOMPLETE))
		return true;
	return (chunk->flags & CHUNK_INCOMPLETE) && chunk->fragment_count <= old->fragment_count;
}

static bool untrusted_exceed_half(const struct trace_buffer *buffer, uint64_t added)
{
	return buffer->shares[UNTRUSTED].used + added > buffer->stats.size / 2;
}

// Drops the last chunk of the untrusted writer that wrote most recently, as if the untrusted share
// had been closed a little earlier.
static void discard_newest_untrusted(struct trace_buffer *buffer)
{
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc)
	struct sequence *sequence = buffer->shares[UNTRUSTED].newest->sequence;
	buffer->stats.chunks_discarded++;
	remove_chunk(buffer, sequence->last);
	chunk_store_free_if_unused(buffer, sequence);
}

// For a buffer that discards: true if a chunk of that cost may be stored. `replaced` is the cost of
// the chunk's earlier copy, or 0. The first overflow closes the untrusted share. The trusted one
// closes only when the untrusted chunks have been cut down to half of the buffer.
static bool make_room_by_discarding(struct trace_buffer *buffer, enum trust trust, uint64_t cost,
				    uint64_t replaced)
{
	while (!buffer->shares[trust].is_closed) {
		uint64_t others = trace_buffer_used(buffer) - replaced;
		if (!others || others + cost <= buffer->stats.size)
			return true;
		buffer->shares[UNTRUSTED].is_closed = true;
		if (trust == TRUSTED && untrusted_exceed_half(buffer, 0))
			discard_newest_untrusted(buffer);
		else
			buffer->shares[trust].is_closed = true;
	}
	return false;
}

// For a ring buffer: evicts the oldest chunks until one of that cost fits, or the buffer is empty.
// While the untrusted chunks would take more than half, only they are evicted. False if that is not
// enough, because the new chunk is untrusted and alone takes more than half.
static bool make_room_by_overwriting(struct trace_buffer *buffer, enum trust trust, uint64_t cost)
{
	uint64_t untrusted_cost = trust == UNTRUSTED ? cost : 0;
	while (trace_buffer_used(buffer) && trace_buffer_used(buffer) + cost > buffer->stats.size) {
		const struct chunk *victim;
		if (untrusted_exceed_half(buffer, untrusted_cost))
			victim = buffer->shares[UNTRUSTED].oldest;
		else
			victim = oldest_chunk(buffer);
		if (!victim)
			return false;
		// NOLINTNEXTLINE(clang-analyzer-unix.Malloc)
		evict(buffer, victim->sequence, EVICT_FOR_ROOM);
	}
	return true;
}

// False if the chunk is discarded. A repeat is ignored, which is not a loss.
static bool store_chunk(struct trace_buffer *buffer, const struct incoming_chunk *incoming)
{
	struct sequence *sequence = open_sequence(buffer, incoming);
	if (!sequence)
		return false;
	struct chunk chunk = chunk_from_header(incoming);
	chunk.sequence = sequence;
	struct chunk *old = find_chunk(buffer, sequence, chunk.id);
	if (is_repeat(&chunk, old))
		return true;

	size_t size = used_size(incoming->body, chunk.fragment_count);
	enum trust trust = incoming->origin.trust;
	uint64_t cost = size + CHUNK_OVERHEAD;
	uint64_t replaced = old ? chunk_cost(old) : 0;
	if (buffer->discards && !make_room_by_discarding(buffer, trust, cost, replaced))
		return false;
	if (size > buffer->stats.size)
		return false;

	bool is_new = !old;
	if (is_new) {
		chunk.serial = ++buffer->serial;
		buffer->stats.chunks_written++;
	} else {
		chunk.serial = old->serial;
		buffer->stats.chunks_rewritten++;
		buffer->stats.bytes_written -= old->payload->size;
		remove_chunk(buffer, old);
	}

	// This evicts nothing from a buffer that discards, which has room by now.
	if (!make_room_by_overwriting(buffer, trust, cost))
		return false;
	// Evicting a later chunk of this sequence has moved the read position past the new one.
	if (is_before(chunk.id, sequence->next_id))
		return false;
	struct chunk *previous;
	if (!find_place(buffer, sequence, chunk.id, &previous))
		return false;

	// Not xmalloc: to run out of memory here costs the chunk, and not the service.
	chunk.payload = malloc(sizeof(struct payload) + size);
	if (!chunk.payload)
		return false;
	*chunk.payload = (struct payload){ .size = (uint32_t)size };
	memcpy(chunk.payload->data, incoming->body.data, size);
	buffer->stats.bytes_written += size;
	if (is_new && previous != sequence->last)
		buffer->stats.chunks_out_of_order++;
	add_chunk(buffer, chunk, previous);
	return true;
}

void trace_buffer_write(struct trace_buffer *buffer, const struct incoming_chunk *incoming)
{
	if (!store_chunk(buffer, incoming))
		buffer->stats.chunks_discarded++;
}

static struct chunk *find_named(const struct trace_buffer *buffer, struct chunk_name name)
{
	const struct sequence *sequence = find_sequence(buffer, name.producer_id, name.writer_id);
	return sequence ? find_chunk(buffer, sequence, name.chunk_id) : NULL;
}

void trace_buffer_patch(struct trace_buffer *buffer, struct chunk_name name, uint64_t offset,
			struct span data)
{
	struct chunk *chunk = find_named(buffer, name);
	if (!chunk || data.size != PATCH_SIZE || offset > chunk->payload->size ||
	    chunk->payload->size - offset < PATCH_SIZE) {
		buffer->stats.patches_failed++;
		return;
	}
	memcpy(chunk->payload->data + offset, data.data, PATCH_SIZE);
	buffer->stats.patches_succeeded++;
}

void trace_buffer_end_patches(struct trace_buffer *buffer, struct chunk_name name)
{
	struct chunk *chunk = find_named(buffer, name);
	if (chunk)
		chunk->flags &= (uint8_t)~SMB_NEEDS_PATCHING;
}

void trace_buffer_close_writer(struct trace_buffer *buffer, uint32_t producer_id,
			       uint16_t writer_id)
{
	struct sequence *sequence = find_sequence(buffer, producer_id, writer_id);
	if (!sequence)
		return;
	uint64_t count_key = writer_count_key(buffer, producer_id);
	uint64_t count = map_get(&buffer->open_sequences, count_key) - 1;
	if (count)
		map_set(&buffer->open_sequences, count_key, count);
	else
		map_remove(&buffer->open_sequences, count_key);
	map_remove(&buffer->open_sequences, writer_key(buffer, producer_id, writer_id));
	sequence->is_open = false;
	chunk_store_free_if_unused(buffer, sequence);
}

void trace_buffer_close_producer(struct trace_buffer *buffer, uint32_t producer_id)
{
	FOR_EACH_LINKED(sequence, buffer->first)
		if (sequence->is_open && sequence->origin.producer_id == producer_id)
			trace_buffer_close_writer(buffer, producer_id, sequence->writer_id);
}

const struct buffer_stats *trace_buffer_stats(const struct trace_buffer *buffer)
{
	return &buffer->stats;
}

uint64_t trace_buffer_used(const struct trace_buffer *buffer)
{
	return buffer->shares[TRUSTED].used + buffer->shares[UNTRUSTED].used;
}
