#include "ipc/trace_writer.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "producer_port.pb-c.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/pieces.h"
#include "wire/varint.h"

// With less room than this, a fragment is not worth its header.
enum {
	MIN_FRAGMENT_ROOM = 12
};

struct trace_writer {
	struct packet_sink sink; // first; its window is the rest of the open chunk, or zero
	struct trace_writers *group;
	struct trace_writer *next;
	uint32_t target_buffer;
	bool may_wait;

	struct smb_chunk chunk;
	struct smb_chunk_header header;

	bool has_written;
	bool commits_next;
	bool lost_previous;
	bool packet_left_open; // the service has the start of a packet that will never end
	uint64_t dropped_packets, written_bytes;
	// Packets are also built in the window, so they are counted by their fragments.
	uint64_t submitted_fragments;
	// Those that do not stand for a packet: all but one of each packet that was written, and
	// all of each that was dropped.
	uint64_t surplus_fragments;
};

static size_t room_left(const struct trace_writer *writer)
{
	return (size_t)(writer->sink.window.end - writer->sink.window.next);
}

void trace_writer_publish(const struct trace_writer *writer)
{
	const struct packet_window *window = &writer->sink.window;
	if (!window->next)
		return;
	// A service takes the last fragment of an open chunk to be unfinished, so count one more.
	struct smb_chunk_header header = writer->header;
	header.fragment_count =
		(uint16_t)MIN(SMB_MAX_FRAGMENTS - window->packets_left + 1, SMB_MAX_FRAGMENTS);
	smb_publish(&writer->chunk, header);
}

void trace_writer_flush(struct trace_writer *writer)
{
	struct packet_window *window = &writer->sink.window;
	if (!window->next)
		return;
	// The service copies the whole chunk, and the rest of it may be from another session.
	memset(window->next, 0, room_left(writer));
	writer->header.fragment_count = (uint16_t)(SMB_MAX_FRAGMENTS - window->packets_left);
	writer->submitted_fragments += writer->header.fragment_count;
	chunk_pool_submit(writer->group->pool, &writer->chunk, writer->header,
			  writer->target_buffer);
	*window = (struct packet_window){ 0 };
	writer->header.chunk_id++;
}

static bool take_chunk(struct trace_writer *writer, uint8_t flags)
{
	struct chunk_pool *pool = writer->group->pool;
	if (!chunk_pool_try(pool, &writer->chunk)) {
		// Idle writers may hold all the chunks, each partly filled.
		for (struct trace_writer *other = writer->group->first; other; other = other->next)
			trace_writer_flush(other);
		bool found = writer->may_wait ? chunk_pool_wait(pool, &writer->chunk)
					      : chunk_pool_try_all(pool, &writer->chunk);
		if (!found)
			return false;
	}
	writer->sink.window = (struct packet_window){ writer->chunk.start + SMB_CHUNK_HEADER_SIZE,
						      writer->chunk.start + writer->chunk.size,
						      SMB_MAX_FRAGMENTS };
	writer->header.flags = flags;
	return true;
}

// Opens a chunk that has room for a fragment. Before that, tells the service to drop the start of a
// packet that we could not finish.
static bool make_room(struct trace_writer *writer)
{
	struct packet_window *window = &writer->sink.window;
	if (writer->packet_left_open) {
		if (!take_chunk(writer, SMB_CONTINUES_PREVIOUS))
			return false;
		// The service skips the rest of a chunk after this mark.
		window->next = varint_put_padded(window->next, SMB_FRAGMENT_ABANDONED);
		window->packets_left--;
		trace_writer_flush(writer);
		writer->packet_left_open = false;
	}
	if (!window_reserve(window, MIN_FRAGMENT_ROOM))
		trace_writer_flush(writer);
	return window->next || take_chunk(writer, 0);
}

static bool copy_packet(struct trace_writer *writer, struct piece_reader reader, size_t left)
{
	if (!make_room(writer))
		return false;
	for (;;) {
		size_t size = MIN(left, room_left(writer) - SMB_FRAGMENT_HEADER_SIZE);
		pieces_copy(&reader, window_reserve(&writer->sink.window, size), size);
		window_commit(&writer->sink.window, size);
		left -= size;
		if (!left)
			return true;
		writer->header.flags |= SMB_CONTINUES_IN_NEXT;
		trace_writer_flush(writer);
		if (!take_chunk(writer, SMB_CONTINUES_PREVIOUS)) {
			writer->packet_left_open = true;
			return false;
		}
	}
}

static uint64_t count_fragments(const struct trace_writer *writer)
{
	const struct packet_window *window = &writer->sink.window;
	return writer->submitted_fragments +
	       (window->next ? SMB_MAX_FRAGMENTS - window->packets_left : 0);
}

// Puts a mark, first_packet_on_sequence or previous_packet_dropped, before the packets that need
// one. Those cannot bypass this function through the window: before the first packet and after a
// lost one, no chunk is open.
static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct trace_writer *writer = (struct trace_writer *)sink;
	uint8_t marks[4 * VARINT_MAX_SIZE], *end = marks;
	if (!writer->has_written && !writer->lost_previous)
		end = varint_put_field(end, TRACE_PACKET_FIRST_PACKET_ON_SEQUENCE, true);
	if (writer->lost_previous)
		end = varint_put_field(end, TRACE_PACKET_PREVIOUS_PACKET_DROPPED,
				       TRACE_PACKET_DATA_LOSS_PRESENT |
					       TRACE_PACKET_DATA_LOSS_SMB_FULL);

	struct piece_reader reader = { { marks, (size_t)(end - marks) }, pieces };
	uint64_t fragments_before = count_fragments(writer);
	size_t size = reader.current.size + spans_size(pieces, count);
	bool written = copy_packet(writer, reader, size);
	writer->written_bytes += written ? size : 0;
	writer->surplus_fragments += count_fragments(writer) - fragments_before - written;
	trace_writer_publish(writer);
	writer->lost_previous = !written;
	if (written)
		writer->has_written = true;
	else
		writer->dropped_packets++;
	if (written && writer->commits_next) {
		writer->commits_next = false;
		trace_writer_flush(writer);
	}
	return written;
}

void trace_writer_commit_next(struct trace_writer *writer)
{
	trace_writer_flush(writer); // so that the packet cannot be built in the window
	writer->commits_next = true;
}

static bool id_in_use(const struct trace_writers *writers, uint16_t id)
{
	for (const struct trace_writer *writer = writers->first; writer; writer = writer->next)
		if (writer->header.writer_id == id)
			return true;
	return false;
}

struct trace_writer *trace_writer_create(struct trace_writers *writers, uint32_t target_buffer,
					 bool may_wait)
{
	// Ids are used in rotation, since the service may still hold chunks of an earlier writer.
	do
		writers->last_id = (uint16_t)(writers->last_id % SMB_MAX_WRITER_ID + 1);
	while (id_in_use(writers, writers->last_id));

	struct trace_writer *writer = xmalloc(sizeof(*writer));
	*writer = (struct trace_writer){
		.sink = { .write = write_packet },
		.group = writers,
		.next = writers->first,
		.target_buffer = target_buffer,
		.may_wait = may_wait,
		.header.writer_id = writers->last_id,
	};
	writers->first = writer;

	Pb__RegisterTraceWriterRequest request = PB__REGISTER_TRACE_WRITER_REQUEST__INIT;
	PB_SET(&request, trace_writer_id, writer->header.writer_id);
	PB_SET(&request, target_buffer, target_buffer);
	client_call(writers->client, "RegisterTraceWriter", &request, NULL);
	return writer;
}

void trace_writer_destroy(struct trace_writer *writer)
{
	struct trace_writers *writers = writer->group;
	trace_writer_flush(writer);
	chunk_pool_commit(writers->pool);
	Pb__UnregisterTraceWriterRequest request = PB__UNREGISTER_TRACE_WRITER_REQUEST__INIT;
	PB_SET(&request, trace_writer_id, writer->header.writer_id);
	client_call(writers->client, "UnregisterTraceWriter", &request, NULL);

	UNLINK(writers->first, writer);
	free(writer);
}

struct packet_sink *trace_writer_sink(struct trace_writer *writer)
{
	return &writer->sink;
}

struct writer_counts trace_writer_counts(const struct trace_writer *writer)
{
	return (struct writer_counts){ count_fragments(writer) - writer->surplus_fragments,
				       writer->dropped_packets, writer->written_bytes };
}

static void send_dates(struct trace_writer *writer, Pb__ChunkDates dates)
{
	trace_writer_flush(writer);
	chunk_pool_commit(writer->group->pool);
	PB_SET(&dates, writer_id, writer->header.writer_id);
	PB_SET(&dates, target_buffer, writer->target_buffer);
	Pb__CommitDataRequest request = PB__COMMIT_DATA_REQUEST__INIT;
	request.chunk_dates = &dates;
	client_call(writer->group->client, "CommitData", &request, NULL);
}

uint32_t trace_writer_begin_old_data(struct trace_writer *writer)
{
	trace_writer_flush(writer);
	return writer->header.chunk_id;
}

void trace_writer_end_old_data(struct trace_writer *writer, uint32_t beginning, uint64_t time)
{
	Pb__ChunkDates dates = PB__CHUNK_DATES__INIT;
	PB_SET(&dates, first_chunk_id, beginning);
	PB_SET(&dates, time, time);
	send_dates(writer, dates);
}

void trace_writer_tell_overwritten(struct trace_writer *writer, uint64_t until)
{
	Pb__ChunkDates dates = PB__CHUNK_DATES__INIT;
	PB_SET(&dates, overwritten_until, until);
	send_dates(writer, dates);
}
