// Chunks from shared memory through a trace buffer, reassembly and the check of packets.
//
// Input: the buffer's size in units of 64 bytes, whether it discards, and then parts. Each is a
// step: a byte that picks the action and the producer, and what that action takes.
#include "base/bytes.h"
#include "base/cleanup.h"
#include "service/packet_check.h"
#include "service/trace_buffer.h"
#include "support/fuzz.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum action {
	COMMIT_SHARED,
	COMMIT_COPY,
	SCRAPE,
	PATCH,
	CLOSE_WRITER,
	CLOSE_PRODUCER,
	BEGIN_READ,
	READ,
	CLONE,
	CLEAR,
	WAIT,
	ACTION_COUNT
};

enum {
	SHARED_PAGE_SIZE = 4096,
	MAX_OVERHEAD = 256, // by which one chunk may exceed the buffer
};

struct run {
	struct trace_buffer *buffer, *clone;
	uint32_t producer_id;
	uint64_t now_ms;
	size_t packets_wanted;
	bool has_read;
};

static bool on_packet(void *context, const struct buffered_packet *packet)
{
	struct run *run = context;
	AUTO(buffer_deinit) struct buffer joined = { 0 };
	buffer_append_spans(&joined, packet->pieces, packet->count);
	struct span whole = span_of(&joined);
	REQUIRE(whole.size && packet->origin->sequence_id);
	bool is_trusted = packet->origin->trust == TRUSTED;
	bool is_acceptable = packet_is_acceptable(packet->pieces, packet->count, is_trusted);
	REQUIRE(is_acceptable == packet_is_acceptable(&whole, 1, is_trusted));
	packet->pieces[packet->count] = NO_BYTES; // where the service adds its fields
	if (is_acceptable) {
		REQUIRE(wire_is_whole(whole));
		FOR_EACH_FIELD(field, whole)
			REQUIRE(field->number != TRACE_PACKET_TRUSTED_UID);
	}
	run->has_read |= is_acceptable;
	return --run->packets_wanted;
}

static void store(struct run *run, struct smb_chunk_header header, struct span chunk,
		  bool is_complete)
{
	const struct incoming_chunk incoming = {
		.origin = { .producer_id = run->producer_id,
			    .trust = run->producer_id % 2 ? TRUSTED : UNTRUSTED },
		.header = header,
		.body = span_from(chunk, SMB_CHUNK_HEADER_SIZE),
		.is_complete = is_complete,
		.now_ms = run->now_ms,
	};
	trace_buffer_write(run->buffer, &incoming);
}

// The step holds the page's state word, the chunk's page and index, and its bytes.
static void commit_shared(struct run *run, struct span step)
{
	AUTO_FREE uint8_t *page = xcalloc(SHARED_PAGE_SIZE, 1);
	const struct smb smb = { page, SHARED_PAGE_SIZE, SHARED_PAGE_SIZE };
	store_le32(page, (uint32_t)fuzz_take_number(&step, 4));
	struct smb_chunk chunk = { .page = fuzz_take_byte(&step) };
	chunk.index = fuzz_take_byte(&step);
	if (!smb_begin_read(&smb, &chunk))
		return;
	REQUIRE(chunk.start + chunk.size <= page + SHARED_PAGE_SIZE);
	memcpy(chunk.start, step.data, MIN(step.size, chunk.size));
	store(run, smb_load_header(&chunk), (struct span){ chunk.start, chunk.size }, true);
	smb_end_read(&smb, &chunk);
	REQUIRE(!smb_begin_read(&smb, &chunk));
}

static void commit_copy(struct run *run, struct span step, bool is_complete)
{
	AUTO_FREE uint8_t *copy = fuzz_copy(step);
	if (step.size >= SMB_CHUNK_HEADER_SIZE)
		store(run, smb_decode_header(copy), (struct span){ copy, step.size }, is_complete);
}

// The step holds the chunk's id and writer, the offset, whether more patches follow, and the bytes.
static void patch(struct run *run, struct span step)
{
	struct chunk_name name = { .producer_id = run->producer_id };
	name.chunk_id = (uint32_t)fuzz_take_number(&step, 4);
	name.writer_id = (uint16_t)fuzz_take_number(&step, 2);
	uint64_t offset = fuzz_take_number(&step, 8);
	bool has_more = fuzz_take_byte(&step) & 1;
	trace_buffer_patch(run->buffer, name, offset, step);
	if (!has_more)
		trace_buffer_end_patches(run->buffer, name);
}

static void drain(struct run *run, struct trace_buffer *buffer)
{
	run->packets_wanted = SIZE_MAX;
	trace_buffer_begin_read(buffer, true, run->now_ms);
	REQUIRE(trace_buffer_read(buffer, on_packet, run));
}

// A clone is read only when it is replaced, so that its original has changed in between.
static void replace_clone(struct run *run, struct trace_buffer *clone)
{
	if (run->clone)
		drain(run, run->clone);
	trace_buffer_destroy(run->clone);
	run->clone = clone;
}

static void take_step(struct run *run, struct span step)
{
	uint8_t choice = fuzz_take_byte(&step);
	enum action action = (choice & 0x7f) % ACTION_COUNT;
	run->producer_id = 1 + (choice >> 7);
	switch (action) {
	case COMMIT_SHARED:
		commit_shared(run, step);
		break;
	case COMMIT_COPY:
	case SCRAPE:
		commit_copy(run, step, action == COMMIT_COPY);
		break;
	case PATCH:
		patch(run, step);
		break;
	case CLOSE_WRITER:
		trace_buffer_close_writer(run->buffer, run->producer_id,
					  (uint16_t)fuzz_take_number(&step, 2));
		break;
	case CLOSE_PRODUCER:
		trace_buffer_close_producer(run->buffer, run->producer_id);
		break;
	case BEGIN_READ:
		trace_buffer_begin_read(run->buffer, fuzz_take_byte(&step) & 1, run->now_ms);
		break;
	case READ:
		run->packets_wanted = 1U + fuzz_take_byte(&step);
		trace_buffer_read(run->buffer, on_packet, run);
		break;
	case CLONE:
		replace_clone(run, trace_buffer_clone(run->buffer, fuzz_take_number(&step, 2)));
		break;
	case CLEAR:
		trace_buffer_clear(run->buffer);
		break;
	default:
		run->now_ms += fuzz_take_number(&step, 2);
	}
}

bool fuzz_one(struct span input)
{
	uint64_t size = 64 * (1U + fuzz_take_byte(&input));
	uint32_t last_sequence_id = 0;
	struct run run = { .buffer = trace_buffer_create(size, fuzz_take_byte(&input) & 1,
							 &last_sequence_id) };
	while (input.size) {
		take_step(&run, fuzz_take_part(&input));
		REQUIRE(trace_buffer_used(run.buffer) <= size + MAX_OVERHEAD);
	}
	// With no writer left, nothing may stay behind.
	trace_buffer_close_producer(run.buffer, 1);
	trace_buffer_close_producer(run.buffer, 2);
	drain(&run, run.buffer);
	REQUIRE(trace_buffer_used(run.buffer) == 0);
	trace_buffer_destroy(run.buffer);
	replace_clone(&run, NULL);
	return run.has_read;
}
