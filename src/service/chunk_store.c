// Keeps a trace buffer's chunks: in order, and within its size.
#include "service/chunk_store.h"

#include "base/cleanup.h"
#include "base/random.h"

enum {
	CHUNK_OVERHEAD = 128, // its struct and its place in the map, charged to the buffer
	// How far a chunk may be from its place when neither neighbour is there.
	MAX_DISORDER = 256,
	PATCH_SIZE = 4,
};

// Writer 0 does not exist; its key counts the producer's open sequences.
static uint64_t writer_key(const struct trace_buffer *buffer, uint32_t producer_id,
			   uint16_t writer_id)
{
	return ((uint64_t)producer_id << 16 | writer_id) * buffer->salt;
}

static uint64_t chunk_key(const struct trace_buffer *buffer, const struct sequence *sequence,
			  uint32_t id)
{
	return ((uint64_t)sequence->origin.sequence_id << 32 | id) * buffer->salt;
}

static struct chunk *find_chunk(const struct trace_buffer *buffer, const struct sequence *sequence,
				uint32_t id)
{
	return sequence ? map_get_pointer(&buffer->chunks, chunk_key(buffer, sequence, id)) : NULL;
}

static struct sequence *find_sequence(const struct trace_buffer *buffer, uint32_t producer_id,
				      uint16_t writer_id)
{
	return writer_id ? map_get_pointer(&buffer->open_sequences,
					   writer_key(buffer, producer_id, writer_id))
			 : NULL;
}

// Ids wrap.
static bool is_before(uint32_t a, uint32_t b)
{
	return (a - b) >> 31;
}

static struct sequence *add_sequence(struct trace_buffer *buffer, struct sequence model)
{
	struct sequence *sequence = xmalloc(sizeof(*sequence));
	*sequence = model;
	sequence->first = sequence->last = NULL;
	sequence->next = NULL;
	sequence->previous = buffer->last;
	*(buffer->last ? &buffer->last->next : &buffer->first) = sequence;
	return buffer->last = sequence;
}

void chunk_store_free_if_unused(struct trace_buffer *buffer, struct sequence *sequence)
{
	if (sequence->is_open || sequence->first)
		return;
	if (buffer->cursor == sequence)
		buffer->cursor = sequence->next;
	*(sequence->previous ? &sequence->previous->next : &buffer->first) = sequence->next;
	*(sequence->next ? &sequence->next->previous : &buffer->last) = sequence->previous;
	free(sequence);
}

static struct share *share_of(struct trace_buffer *buffer, const struct sequence *sequence)
{
	return &buffer->shares[sequence->origin.trust];
}

// NULL if the buffer is empty.
static struct chunk *oldest_chunk(const struct trace_buffer *buffer)
{
	struct chunk *trusted = buffer->shares[TRUSTED].oldest;
	struct chunk *untrusted = buffer->shares[UNTRUSTED].oldest;
	return !trusted || (untrusted && untrusted->serial < trusted->serial) ? untrusted : trusted;
}

// Puts a copy of `model` after `previous` in its sequence, or first if that is NULL.
static void add_chunk(struct trace_buffer *buffer, struct chunk model, struct chunk *previous)
{
	struct chunk *chunk = xmalloc(sizeof(*chunk));
	struct sequence *sequence = model.sequence;
	*chunk = model;
	chunk->previous = previous;
	chunk->next = previous ? previous->next : sequence->first;
	*(previous ? &previous->next : &sequence->first) = chunk;
	*(chunk->next ? &chunk->next->previous : &sequence->last) = chunk;
	struct share *share = share_of(buffer, sequence);
	chunk->older = share->newest;
	chunk->newer = NULL;
	*(share->newest ? &share->newest->newer : &share->oldest) = chunk;
	share->newest = chunk;

	chunk->payload->references++;
	share->used += chunk->payload->size + CHUNK_OVERHEAD;
	map_set(&buffer->chunks, chunk_key(buffer, sequence, chunk->id), (uintptr_t)chunk);
}

static void remove_chunk(struct trace_buffer *buffer, struct chunk *chunk)
{
	struct sequence *sequence = chunk->sequence;
	*(chunk->previous ? &chunk->previous->next : &sequence->first) = chunk->next;
	*(chunk->next ? &chunk->next->previous : &sequence->last) = chunk->previous;
	struct share *share = share_of(buffer, sequence);
	*(chunk->older ? &chunk->older->newer : &share->oldest) = chunk->newer;
	*(chunk->newer ? &chunk->newer->older : &share->newest) = chunk->older;

	map_remove(&buffer->chunks, chunk_key(buffer, sequence, chunk->id));
	share->used -= chunk->payload->size + CHUNK_OVERHEAD;
	if (--chunk->payload->references == 0)
		free(chunk->payload);
	free(chunk);
}

void chunk_store_advance(struct trace_buffer *buffer, struct sequence *sequence)
{
	sequence_move_to(sequence, sequence->first->id + 1);
	remove_chunk(buffer, sequence->first);
}

// Reading cannot go back, so a sequence always gives up its first chunk.
static void evict(struct trace_buffer *buffer, struct sequence *sequence, bool is_loss)
{
	struct chunk *chunk = sequence->first;
	bool was_read =
		chunk->id == sequence->next_id && sequence->fragments_read >= chunk->fragment_count;
	if (is_loss && !was_read) {
		buffer->stats.chunks_overwritten++;
		buffer->stats.bytes_overwritten += chunk->payload->size;
	}
	if (!(chunk->flags & CHUNK_INCOMPLETE)) {
		sequence->lost |= !was_read;
		chunk_store_advance(buffer, sequence);
	} else {
		// It comes again with all that it had, which is wanted unless it was cleared.
		if (!is_loss && !was_read) {
			sequence_move_to(sequence, chunk->id);
			sequence->fragments_read = chunk->fragment_count;
			sequence->offset = chunk->payload->size;
			sequence->lost = true;
		}
		remove_chunk(buffer, chunk);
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
			if (!copy && chunk->arrival_ms < since_ms)
				continue;
			copy = copy ? copy : add_sequence(clone, *sequence);
			struct chunk model = *chunk;
			model.sequence = copy;
			add_chunk(clone, model, copy->last);
		}
	}
	return clone;
}

void trace_buffer_clear(struct trace_buffer *buffer)
{
	for (const struct chunk *chunk; (chunk = oldest_chunk(buffer));)
		evict(buffer, chunk->sequence,
		      false); // NOLINT(clang-analyzer-unix.Malloc): it unlinks
	buffer->shares[TRUSTED].is_closed = buffer->shares[UNTRUSTED].is_closed = false;
}

// In a clone the shares are not in the order of arrival, so this looks at each sequence.
static struct sequence *oldest_sequence(const struct trace_buffer *buffer, enum trust least)
{
	struct sequence *oldest = NULL;
	FOR_EACH_LINKED(sequence, buffer->first)
		if (sequence->first && sequence->origin.trust >= least &&
		    (!oldest || sequence->first->serial < oldest->first->serial))
			oldest = sequence;
	return oldest;
}

void trace_buffer_shrink(struct trace_buffer *buffer, uint64_t size)
{
	while (trace_buffer_used(buffer) > size) {
		enum trust least = buffer->shares[UNTRUSTED].used > size / 2 ? UNTRUSTED : TRUSTED;
		evict(buffer, oldest_sequence(buffer, least),
		      true); // NOLINT(clang-analyzer-unix.Malloc): it unlinks
	}
}

static struct sequence *open_sequence(struct trace_buffer *buffer,
				      const struct incoming_chunk *incoming)
{
	uint32_t producer_id = incoming->origin.producer_id, id = incoming->header.chunk_id;
	uint16_t writer_id = incoming->header.writer_id;
	struct sequence *sequence = find_sequence(buffer, producer_id, writer_id);
	uint64_t count = map_get(&buffer->open_sequences, writer_key(buffer, producer_id, 0));
	if (sequence || !writer_id || count == TRACE_BUFFER_MAX_WRITERS)
		return sequence;

	// A writer starts at 0, and its first chunks can arrive in any order.
	sequence = add_sequence(buffer, (struct sequence){ .origin = incoming->origin,
							   .writer_id = writer_id,
							   .is_open = true,
							   .next_id = id > MAX_DISORDER ? id : 0,
							   .lost = true });
	sequence->origin.sequence_id = ++*buffer->last_sequence_id;
	map_set(&buffer->open_sequences, writer_key(buffer, producer_id, 0), count + 1);
	map_set(&buffer->open_sequences, writer_key(buffer, producer_id, writer_id),
		(uintptr_t)sequence);
	return sequence;
}

// Finds the chunk that a new one goes after. False if that is too far back.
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

// Only a guess, since the producer can change the chunk before it is copied. Reading checks the
// copy.
static size_t used_size(struct span body, size_t fragment_count)
{
	struct span rest = body, fragment;
	for (size_t i = 0; i < fragment_count; i++)
		if (smb_take_fragment(&rest, &fragment) != FRAGMENT_WHOLE)
			return body.size - rest.size + MIN(rest.size, SMB_FRAGMENT_HEADER_SIZE);
	return body.size - rest.size;
}

static struct chunk describe(const struct incoming_chunk *incoming)
{
	struct chunk chunk = {
		.id = incoming->header.chunk_id,
		.fragment_count = incoming->header.fragment_count,
		.flags = incoming->header.flags,
		.arrival_ms = incoming->now_ms,
	};
	if (!incoming->is_complete) { // its last fragment is still growing
		if (chunk.fragment_count)
			chunk.fragment_count--;
		chunk.flags = (chunk.flags & SMB_CONTINUES_PREVIOUS) | CHUNK_INCOMPLETE;
	}
	return chunk;
}

// A chunk that was scraped comes again.
static bool is_repeat(const struct sequence *sequence, const struct chunk *old,
		      const struct chunk *new)
{
	if (is_before(new->id, sequence->next_id))
		return true;
	return old &&
	       (!(old->flags & CHUNK_INCOMPLETE) ||
		((new->flags &CHUNK_INCOMPLETE) && new->fragment_count <= old->fragment_count));
}

static bool untrusted_exceed_half(const struct trace_buffer *buffer, uint64_t added)
{
	return buffer->shares[UNTRUSTED].used + added > buffer->stats.size / 2;
}

// For a buffer that discards. `replaced` is what an earlier copy of the chunk takes up.
static bool has_room(struct trace_buffer *buffer, enum trust trust, uint64_t cost,
		     uint64_t replaced)
{
	struct share *untrusted = &buffer->shares[UNTRUSTED];
	while (!buffer->shares[trust].is_closed) {
		uint64_t others = trace_buffer_used(buffer) - replaced;
		if (!others || others + cost <= buffer->stats.size)
			return true;
		untrusted->is_closed = true;
		if (trust == UNTRUSTED || !untrusted_exceed_half(buffer, 0)) {
			buffer->shares[trust].is_closed = true;
		} else {
			// As if the untrusted share had been shut a little earlier.
			struct sequence *sequence =
				untrusted->newest->sequence; // NOLINT(clang-analyzer-unix.Malloc):
							     // it unlinks
			buffer->stats.chunks_discarded++;
			remove_chunk(buffer, sequence->last);
			chunk_store_free_if_unused(buffer, sequence);
		}
	}
	return false;
}

// For a ring buffer. False if an untrusted chunk is larger than the share that it may claim.
static bool overwrite(struct trace_buffer *buffer, enum trust trust, uint64_t cost)
{
	while (trace_buffer_used(buffer) && trace_buffer_used(buffer) + cost > buffer->stats.size) {
		const struct chunk *victim =
			untrusted_exceed_half(buffer, trust == UNTRUSTED ? cost : 0)
				? buffer->shares[UNTRUSTED].oldest
				: oldest_chunk(buffer);
		if (!victim)
			return false;
		evict(buffer, victim->sequence,
		      true); // NOLINT(clang-analyzer-unix.Malloc): it unlinks
	}
	return true;
}

void trace_buffer_write(struct trace_buffer *buffer, const struct incoming_chunk *incoming)
{
	struct chunk chunk = describe(incoming), *previous;
	struct sequence *sequence = chunk.sequence = open_sequence(buffer, incoming);
	struct chunk *old = find_chunk(buffer, sequence, chunk.id);
	if (sequence && is_repeat(sequence, old, &chunk))
		return;

	size_t size = used_size(incoming->body, chunk.fragment_count);
	enum trust trust = incoming->origin.trust;
	uint64_t cost = size + CHUNK_OVERHEAD;
	uint64_t replaced = old ? old->payload->size + CHUNK_OVERHEAD : 0;
	if (!sequence || (buffer->discards && !has_room(buffer, trust, cost, replaced)) ||
	    size > buffer->stats.size) {
		buffer->stats.chunks_discarded++;
		return;
	}
	chunk.serial = old ? old->serial : ++buffer->serial;
	buffer->stats.chunks_rewritten += old != NULL;
	buffer->stats.chunks_written += old == NULL;
	if (old) {
		buffer->stats.bytes_written -= old->payload->size;
		remove_chunk(buffer, old);
	}

	if (!overwrite(buffer, trust, cost) || is_before(chunk.id, sequence->next_id) ||
	    !find_place(buffer, sequence, chunk.id, &previous) ||
	    !(chunk.payload = malloc(sizeof(struct payload) + size))) {
		buffer->stats.chunks_discarded++;
		return;
	}
	*chunk.payload = (struct payload){ .size = (uint32_t)size };
	memcpy(chunk.payload->data, incoming->body.data, size);
	buffer->stats.bytes_written += size;
	buffer->stats.chunks_out_of_order += !old && previous != sequence->last;
	add_chunk(buffer, chunk, previous);
}

static struct chunk *find_named(const struct trace_buffer *buffer, struct chunk_name name)
{
	return find_chunk(buffer, find_sequence(buffer, name.producer_id, name.writer_id),
			  name.chunk_id);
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
	uint64_t count_key = writer_key(buffer, producer_id, 0);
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
