// Seeded random writers against a model that knows only which fragments have arrived.
#include "unit.h"

#include "base/bytes.h"
#include "base/cleanup.h"
#include "service/trace_buffer.h"

enum {
	SEEDS = 300,
	WRITERS = 3,
	CHUNKS = 24, // of each writer
	MAX_FRAGMENTS = 4,
	MAX_FRAGMENT_SIZE = 200,
	MAX_PACKETS = CHUNKS * MAX_FRAGMENTS,
	MAX_BODY = MAX_FRAGMENTS * (SMB_FRAGMENT_HEADER_SIZE + MAX_FRAGMENT_SIZE),
	MAX_OVERHEAD = 256, // that a buffer may charge for a chunk
	PATCH_SIZE = 4,
	AMPLE = 1 << 20,
};

struct model_chunk {
	struct writer *writer;
	struct smb_chunk_header header;
	uint8_t body[MAX_BODY];
	size_t size;
	size_t packets[MAX_FRAGMENTS]; // the index of the packet that each fragment belongs to
	size_t arrived;		       // how many fragments have reached the buffer
	bool is_patched;
};

struct writer {
	uint32_t producer_id;
	struct model_chunk chunks[CHUNKS];
	struct buffer packets[MAX_PACKETS]; // each starts with its index
	size_t packet_count;
	bool was_read[MAX_PACKETS];
	size_t next; // the index after that of the last packet that was read
};

struct delivery {
	uint32_t turn;
	enum {
		SCRAPE,
		COMMIT,
		PATCH
	} kind;
	struct model_chunk *chunk;
};

// How often each mishap comes, in percent.
struct mishaps {
	uint32_t late, missing, repeated, scraped;
};

struct world {
	uint64_t random, now_ms;
	uint32_t seed, last_sequence_id;
	struct writer writers[WRITERS];
	struct delivery deliveries[WRITERS * CHUNKS * 5];
	size_t delivery_count;
	struct trace_buffer *buffer;
};

#define EXPECT(world, condition)                                                 \
	do {                                                                     \
		if (!(condition))                                                \
			print_error("with seed %u:\n", (unsigned)(world)->seed); \
		assert_true(condition);                                          \
	} while (0)

static uint32_t below(struct world *world, uint32_t limit)
{
	world->random = world->random * UINT64_C(6364136223846793005) + 1442695040888963407;
	return (uint32_t)(world->random >> 33) % limit;
}

static bool chance(struct world *world, uint32_t percent)
{
	return below(world, 100) < percent;
}

static void add_fragment(struct world *world, struct model_chunk *chunk, bool starts_packet)
{
	struct writer *writer = chunk->writer;
	if (starts_packet)
		writer->packet_count++;
	size_t size = PATCH_SIZE + below(world, MAX_FRAGMENT_SIZE - PATCH_SIZE);
	uint8_t *out = chunk->body + chunk->size;
	// The size is a varint, which a producer may pad to 4 bytes.
	size_t header_size = size < 128 && chance(world, 30) ? 1 : SMB_FRAGMENT_HEADER_SIZE;
	for (size_t i = 0; i < header_size; i++)
		*out++ = (uint8_t)((size >> 7 * i & 0x7f) | (i + 1 < header_size ? 0x80 : 0));
	FOR_EACH(byte, out, size)
		*byte = (uint8_t)below(world, 256);
	if (starts_packet)
		*out = (uint8_t)(writer->packet_count - 1);
	buffer_append(&writer->packets[writer->packet_count - 1], out, size);
	chunk->size += header_size + size;
	chunk->packets[chunk->header.fragment_count++] = writer->packet_count - 1;
}

static void write_chunks(struct world *world, struct writer *writer, uint16_t writer_id)
{
	static const uint32_t first_ids[] = { 0, 0, UINT32_MAX - CHUNKS / 2,
					      INT32_MAX - CHUNKS / 2 };
	uint32_t id = first_ids[below(world, ARRAY_SIZE(first_ids))];
	bool continues = false;
	FOR_EACH(chunk, writer->chunks, CHUNKS) {
		chunk->writer = writer;
		chunk->header =
			(struct smb_chunk_header){ .chunk_id = id++, .writer_id = writer_id };
		chunk->header.flags = continues ? SMB_CONTINUES_PREVIOUS : 0;
		for (uint32_t i = 0, count = 1 + below(world, MAX_FRAGMENTS); i < count; i++)
			add_fragment(world, chunk, i || !continues);
		continues = chunk + 1 < writer->chunks + CHUNKS && chance(world, 60);
		if (continues)
			chunk->header.flags |= SMB_CONTINUES_IN_NEXT |
					       (chance(world, 40) ? SMB_NEEDS_PATCHING : 0);
	}
}

// Keeps the deliveries sorted by turn. A new one goes after the others of its turn.
static void schedule(struct world *world, struct delivery delivery)
{
	size_t at = world->delivery_count++;
	for (; at && world->deliveries[at - 1].turn > delivery.turn; at--)
		world->deliveries[at] = world->deliveries[at - 1];
	world->deliveries[at] = delivery;
}

static void schedule_chunks(struct world *world, struct writer *writer, struct mishaps mishaps)
{
	uint32_t turn = 0;
	FOR_EACH(chunk, writer->chunks, CHUNKS) {
		// Unless a writer starts at 0, only its first chunk can tell where it starts.
		bool is_safe = chunk == writer->chunks && chunk->header.chunk_id;
		turn += 1 + below(world, 5);
		if (chance(world, mishaps.scraped))
			schedule(world, (struct delivery){ turn, SCRAPE, chunk });
		if (chance(world, mishaps.scraped))
			schedule(world, (struct delivery){ turn + below(world, 9), SCRAPE, chunk });
		if (!is_safe && chance(world, mishaps.missing))
			continue;
		uint32_t arrival =
			turn + (!is_safe && chance(world, mishaps.late) ? below(world, 20) : 0);
		schedule(world, (struct delivery){ arrival, COMMIT, chunk });
		if (chance(world, mishaps.repeated))
			schedule(world,
				 (struct delivery){ arrival + below(world, 30), COMMIT, chunk });
		if ((chunk->header.flags & SMB_NEEDS_PATCHING) && !chance(world, mishaps.missing))
			schedule(world,
				 (struct delivery){ arrival + below(world, 10), PATCH, chunk });
	}
}

static struct world *world_create(uint32_t seed, uint64_t size, bool discards,
				  struct mishaps mishaps)
{
	struct world *world = xcalloc(1, sizeof(*world));
	world->random = world->seed = seed;
	world->now_ms = 1;
	world->buffer = trace_buffer_create(size, discards, &world->last_sequence_id);
	for (uint32_t i = 0; i < WRITERS; i++) {
		// Two share a producer, and two a writer id.
		world->writers[i].producer_id = 1 + i / 2;
		write_chunks(world, &world->writers[i], (uint16_t)(1 + i % 2));
		schedule_chunks(world, &world->writers[i], mishaps);
	}
	return world;
}

static void world_destroy(struct world **world)
{
	trace_buffer_destroy((*world)->buffer);
	FOR_EACH(writer, (*world)->writers, WRITERS)
		FOR_EACH(packet, writer->packets, MAX_PACKETS)
			buffer_deinit(packet);
	free(*world);
}

static void deliver(struct world *world, const struct delivery *delivery)
{
	struct model_chunk *chunk = delivery->chunk;
	size_t patch_at = chunk->size - PATCH_SIZE;
	if (delivery->kind == PATCH) {
		struct chunk_name name = { chunk->writer->producer_id, chunk->header.chunk_id,
					   chunk->header.writer_id };
		trace_buffer_patch(world->buffer, name, patch_at,
				   (struct span){ chunk->body + patch_at, PATCH_SIZE });
		trace_buffer_end_patches(world->buffer, name);
		chunk->is_patched = true;
		return;
	}
	uint8_t body[MAX_BODY];
	memcpy(body, chunk->body, sizeof(body));
	if (delivery->kind == SCRAPE || (chunk->header.flags & SMB_NEEDS_PATCHING))
		store_le32(body + patch_at, 0);
	struct incoming_chunk incoming = {
		.origin = { .producer_id = chunk->writer->producer_id,
			    .pid = (uint32_t)(chunk->writer - world->writers) },
		.header = chunk->header,
		.body = { body, sizeof(body) },
		.is_complete = delivery->kind == COMMIT,
		.now_ms = world->now_ms,
	};
	size_t finished = chunk->header.fragment_count;
	if (delivery->kind == SCRAPE) { // its count includes the one that is being written
		finished = below(world, chunk->header.fragment_count);
		incoming.header.fragment_count = (uint16_t)(finished + 1);
	}
	chunk->arrived = MAX(chunk->arrived, finished);
	trace_buffer_write(world->buffer, &incoming);
}

static bool has_arrived(const struct writer *writer, size_t packet)
{
	FOR_EACH(chunk, writer->chunks, CHUNKS) {
		for (size_t i = 0; i < chunk->header.fragment_count; i++) {
			bool lacks_patch = (chunk->header.flags & SMB_NEEDS_PATCHING) &&
					   i + 1 == chunk->header.fragment_count &&
					   !chunk->is_patched;
			if (chunk->packets[i] == packet && (i >= chunk->arrived || lacks_patch))
				return false;
		}
	}
	return true;
}

// Whatever has happened, packets come whole, once and in order, and a mark shows each loss.
static bool on_packet(void *context, const struct buffered_packet *packet)
{
	struct world *world = context;
	struct writer *writer = &world->writers[packet->origin->pid];
	AUTO(buffer_deinit) struct buffer joined = { 0 };
	buffer_append_spans(&joined, packet->pieces, packet->count);
	size_t index = (uint8_t)*buffer_text(&joined);
	EXPECT(world, index >= writer->next && index < writer->packet_count);
	EXPECT(world, span_equal(span_of(&joined), span_of(&writer->packets[index])));
	EXPECT(world, (packet->loss_before != 0) == (!writer->next || index != writer->next));
	writer->was_read[index] = true;
	writer->next = index + 1;
	return chance(world, 80);
}

static void read_pass(struct world *world, struct trace_buffer *buffer, bool is_final)
{
	trace_buffer_begin_read(buffer, is_final, world->now_ms);
	while (!trace_buffer_read(buffer, on_packet, world))
		continue;
}

// Checks that exactly the packets that have arrived were read. With `waits`, reading must have
// stopped at each writer's first packet that has not arrived.
static void expect_what_has_arrived(struct world *world, bool waits)
{
	FOR_EACH(writer, world->writers, WRITERS) {
		bool is_held_up = false;
		for (size_t i = 0; i < writer->packet_count; i++) {
			bool is_there = has_arrived(writer, i);
			is_held_up |= waits && !is_there;
			EXPECT(world, writer->was_read[i] == (is_there && !is_held_up));
		}
	}
}

static const struct mishaps many = { .late = 30, .missing = 4, .repeated = 15, .scraped = 20 };

TEST(reads_wait_for_what_is_missing_and_the_last_one_gives_all_that_is_whole)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		AUTO(world_destroy) struct world *world = world_create(seed, AMPLE, seed & 1, many);
		FOR_EACH(delivery, world->deliveries, world->delivery_count) {
			deliver(world, delivery);
			if (chance(world, 5)) {
				read_pass(world, world->buffer, false);
				expect_what_has_arrived(world, true);
			}
		}
		read_pass(world, world->buffer, true);
		expect_what_has_arrived(world, false);
	}
}

TEST(a_clone_has_what_had_arrived_and_outlives_its_original)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		AUTO(world_destroy) struct world *world = world_create(seed, AMPLE, false, many);
		size_t before = below(world, (uint32_t)world->delivery_count);
		FOR_EACH(delivery, world->deliveries, before)
			deliver(world, delivery);
		struct trace_buffer *original = world->buffer;
		world->buffer = trace_buffer_clone(original, 0);
		trace_buffer_destroy(original);
		read_pass(world, world->buffer, true);
		expect_what_has_arrived(world, false);
	}
}

// Forgets the chunks that found no room: the first to arrive, or with `discards` the last.
static void forget_overflow(struct world *world, uint64_t size, bool discards)
{
	const struct buffer_stats *stats = trace_buffer_stats(world->buffer);
	uint64_t lost = discards ? stats->chunks_discarded : stats->chunks_overwritten;
	uint64_t kept = WRITERS * CHUNKS - lost, kept_bytes = 0, position = 0;
	FOR_EACH(delivery, world->deliveries, world->delivery_count) {
		if (delivery->kind != COMMIT)
			continue;
		bool is_kept = discards ? position < kept : position >= lost;
		position++;
		if (is_kept)
			kept_bytes += delivery->chunk->size;
		else
			delivery->chunk->arrived = 0;
	}
	EXPECT(world, kept_bytes <= size);
	EXPECT(world, kept_bytes + MAX_BODY + (kept + 1) * MAX_OVERHEAD > size);
}

TEST(a_full_buffer_keeps_the_newest_chunks_or_if_it_discards_the_oldest)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		uint64_t size = 1024 + 50 * seed;
		AUTO(world_destroy)
		struct world *world = world_create(seed, size, seed & 1, (struct mishaps){ 0 });
		FOR_EACH(delivery, world->deliveries, world->delivery_count)
			deliver(world, delivery);
		forget_overflow(world, size, seed & 1);
		read_pass(world, world->buffer, true);
		expect_what_has_arrived(world, false);
	}
}

// on_packet has the checks.
TEST(with_every_mishap_at_once_no_packet_is_damaged_and_no_loss_is_hidden)
{
	size_t read_count = 0;
	for (uint32_t seed = 0; seed < 10 * SEEDS; seed++) {
		uint64_t size = 1024 + 4 * seed;
		AUTO(world_destroy)
		struct world *world = world_create(seed, size, seed % 4 == 0, many);
		FOR_EACH(delivery, world->deliveries, world->delivery_count) {
			deliver(world, delivery);
			EXPECT(world, trace_buffer_used(world->buffer) <= size);
			world->now_ms += below(world, TRACE_BUFFER_GAP_WAIT_MS / 5);
			if (chance(world, 10))
				read_pass(world, world->buffer, false);
			if (chance(world, 1))
				trace_buffer_clear(world->buffer);
		}
		read_pass(world, world->buffer, true);
		FOR_EACH(writer, world->writers, WRITERS)
			FOR_EACH(was_read, writer->was_read, MAX_PACKETS)
				read_count += *was_read;
	}
	assert_true(read_count > 10 * SEEDS * CHUNKS);
}
