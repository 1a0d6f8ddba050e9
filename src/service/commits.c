#include "service/commits.h"

#include "base/clock.h"
#include "service/events.h"
#include "service/service_packets.h"
#include "service/session_file.h"
#include "trace_numbers.h"
#include "wire/reader.h"

#define MOVE(name) COMMIT_DATA_REQUEST_CHUNKS_TO_MOVE_##name
#define PATCH(name) COMMIT_DATA_REQUEST_CHUNK_TO_PATCH_##name

struct session_buffer *commits_find_buffer(const struct producer_link *producer, uint64_t id)
{
	return map_get_pointer(&producer->buffers, id);
}

// `whole` is the chunk with its header. A registered writer may write only to its own buffer.
static void store(struct producer_link *producer, uint64_t buffer_id,
		  struct smb_chunk_header header, struct span whole, bool is_complete)
{
	struct session_buffer *buffer = commits_find_buffer(producer, buffer_id);
	uint64_t registered = map_get(&producer->writers, header.writer_id);
	if (!buffer || (registered && registered != buffer_id) ||
	    header.writer_id > SMB_MAX_WRITER_ID) {
		producer->service->chunks_discarded++;
		return;
	}
	const struct incoming_chunk chunk = {
		.origin = { .producer_id = producer->id,
			    .uid = producer->peer->uid,
			    .pid = (uint32_t)producer->peer->pid,
			    .trust = producer->is_trusted ? TRUSTED : UNTRUSTED },
		.header = header,
		.body = span_from(whole, SMB_CHUNK_HEADER_SIZE),
		.is_complete = is_complete,
		.now_ms = clock_boot_ns() / NS_PER_MS,
	};
	trace_buffer_write(buffer->data, &chunk);
	service_packets_refresh_clocks(buffer->session);
	session_file_drain_if_filling(buffer);
	events_count_data(buffer, whole.size);
}

// A ChunksToMove either carries the chunk's bytes, or names its place in the shared memory. It is
// read in place: protobuf-c would allocate for each chunk, and copy the bytes once more.
static void move_chunk(struct producer_link *producer, struct span move)
{
	uint64_t buffer_id = wire_get_uint(move, MOVE(TARGET_BUFFER));
	struct span data = wire_get_bytes(move, MOVE(DATA));
	struct smb_chunk chunk = {
		.page = (uint32_t)MIN(wire_get_uint(move, MOVE(PAGE)), UINT32_MAX),
		.index = (uint32_t)MIN(wire_get_uint(move, MOVE(CHUNK)), UINT32_MAX)
	};
	if (data.size >= SMB_CHUNK_HEADER_SIZE) {
		store(producer, buffer_id, smb_decode_header(data.data), data,
		      !wire_get_uint(move, MOVE(CHUNK_INCOMPLETE)));
	} else if (smb_begin_read(&producer->smb, &chunk)) {
		store(producer, buffer_id, smb_load_header(&chunk),
		      (struct span){ chunk.start, chunk.size }, true);
		smb_end_read(&producer->smb, &chunk);
	} else {
		producer->service->chunks_discarded++;
	}
}

static void patch_chunk(struct producer_link *producer, struct span entry)
{
	struct session_buffer *buffer =
		commits_find_buffer(producer, wire_get_uint(entry, PATCH(TARGET_BUFFER)));
	uint64_t writer_id = wire_get_uint(entry, PATCH(WRITER_ID));
	if (!buffer || writer_id > SMB_MAX_WRITER_ID) {
		producer->service->patches_discarded++;
		return;
	}
	struct chunk_name name = { producer->id, (uint32_t)wire_get_uint(entry, PATCH(CHUNK_ID)),
				   (uint16_t)writer_id };
	FOR_EACH_NUMBERED(patch, entry, PATCH(PATCHES))
		trace_buffer_patch(buffer->data, name,
				   wire_get_uint(patch->bytes, PATCH(PATCH_OFFSET)),
				   wire_get_bytes(patch->bytes, PATCH(PATCH_DATA)));
	if (!wire_get_uint(entry, PATCH(HAS_MORE_PATCHES)))
		trace_buffer_end_patches(buffer->data, name);
}

static void date_chunks(struct producer_link *producer, struct span dates)
{
	struct session_buffer *buffer =
		commits_find_buffer(producer, wire_get_uint(dates, CHUNK_DATES_TARGET_BUFFER));
	if (!buffer || !producer->is_trusted)
		return;
	struct chunk_name first = { producer->id,
				    (uint32_t)wire_get_uint(dates, CHUNK_DATES_FIRST_CHUNK_ID),
				    (uint16_t)wire_get_uint(dates, CHUNK_DATES_WRITER_ID) };
	uint64_t until = wire_get_uint(dates, CHUNK_DATES_OVERWRITTEN_UNTIL);
	if (until)
		trace_buffer_drop_before(buffer->data, first.producer_id, first.writer_id,
					 until / NS_PER_MS);
	else
		trace_buffer_backdate(buffer->data, first,
				      wire_get_uint(dates, CHUNK_DATES_TIME) / NS_PER_MS);
}

void commits_apply(struct producer_link *producer, struct span request)
{
	FOR_EACH_NUMBERED(move, request, COMMIT_DATA_REQUEST_CHUNKS_TO_MOVE)
		move_chunk(producer, move->bytes);
	FOR_EACH_NUMBERED(entry, request, COMMIT_DATA_REQUEST_CHUNKS_TO_PATCH)
		patch_chunk(producer, entry->bytes);
	FOR_EACH_NUMBERED(dates, request, COMMIT_DATA_REQUEST_CHUNK_DATES)
		date_chunks(producer, dates->bytes);
}

static void scrape_chunk(struct producer_link *producer, const struct session *session,
			 const struct smb_chunk *chunk, bool is_complete)
{
	struct smb_chunk_header header = smb_load_header(chunk);
	// An unfinished chunk needs two fragments, because its last is left out. With fewer, the
	// rest of its header may not have been written yet.
	if (!is_complete && header.fragment_count < 2)
		return;
	// Only a commit names a buffer, so the writer must have been registered.
	uint64_t buffer_id = map_get(&producer->writers, header.writer_id);
	const struct session_buffer *buffer = commits_find_buffer(producer, buffer_id);
	if (!buffer || (session && buffer->session != session))
		return;
	store(producer, buffer_id, header, (struct span){ chunk->start, chunk->size }, is_complete);
}

// Scrapes the chunks of one session, or of all if `session` is NULL.
static void scrape(struct producer_link *producer, const struct session *session)
{
	if (!producer->smb.base)
		return;
	for (uint32_t page = 0; page < producer->smb.size / producer->smb.page_size; page++) {
		for (struct smb_chunk chunk = { .page = page };; chunk.index++) {
			enum smb_state state = smb_peek(&producer->smb, &chunk);
			if (state == SMB_NO_CHUNK)
				break;
			if (state == SMB_BEING_WRITTEN || state == SMB_COMPLETE)
				scrape_chunk(producer, session, &chunk, state == SMB_COMPLETE);
		}
	}
}

static bool writes_to_session(const struct producer_link *producer, const struct session *session)
{
	FOR_EACH(buffer, session->buffers, session->buffer_count)
		if (commits_find_buffer(producer, buffer->id))
			return true;
	return false;
}

void commits_scrape_session(struct session *session)
{
	FOR_EACH_LINKED(producer, session->service->producers)
		if (producer->wants_scraping && writes_to_session(producer, session))
			scrape(producer, session);
}

void commits_scrape_producer(struct producer_link *producer)
{
	scrape(producer, NULL);
}
