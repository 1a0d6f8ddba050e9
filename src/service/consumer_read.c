#include "service/consumer_read.h"

#include "base/cleanup.h"
#include "service/readout.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	REPLY_SIZE = CHANNEL_MAX_FRAME - 512,
	SLICE_OVERHEAD = 16,
};

struct consumer_read {
	struct packet_sink sink;
	struct consumer_link *consumer;
	struct pending_reply pending_reply;
	struct readout readout;
	struct timer *timer;
	struct buffer reply;
};

static void send_reply(struct consumer_read *read)
{
	if (read->reply.size)
		peer_stream(read->consumer->peer, &read->pending_reply, span_of(&read->reply), -1);
	read->reply.size = 0;
}

// Older clients want each slice to have data, so the mark goes on the one with the last byte.
static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct consumer_read *read = (struct consumer_read *)sink;
	size_t left = spans_size(pieces, count);
	channel_allow_burst(read->consumer->peer->channel, left + left / 64 + CHANNEL_MAX_BACKLOG);

	for (struct span piece = NO_BYTES; left;) {
		if (read->reply.size + SLICE_OVERHEAD + MIN(left, REPLY_SIZE / 2) > REPLY_SIZE)
			send_reply(read);
		size_t size = MIN(left, REPLY_SIZE - SLICE_OVERHEAD - read->reply.size);
		left -= size;
		// After the marking field come a tag and the data's length, of 1 to 3 bytes.
		wire_header(&read->reply, READ_BUFFERS_RESPONSE_SLICES,
			    4 + (size_t)(size >> 7 > 0) + (size_t)(size >> 14 > 0) + size);
		wire_uint(&read->reply, READ_BUFFERS_RESPONSE_SLICE_LAST_SLICE_FOR_PACKET, !left);
		wire_header(&read->reply, READ_BUFFERS_RESPONSE_SLICE_DATA, size);
		while (size) {
			piece = piece.size ? piece : *pieces++;
			size_t part = MIN(size, piece.size);
			buffer_append(&read->reply, piece.data, part);
			piece = span_from(piece, part);
			size -= part;
		}
	}
	return true;
}

static void finish(struct consumer_link *consumer)
{
	AUTO_FREE struct consumer_read *read = TAKE_PTR(consumer->read);
	peer_reply(consumer->peer, &read->pending_reply, span_of(&read->reply));
	readout_deinit(&read->readout);
	loop_timer_destroy(read->timer);
	buffer_deinit(&read->reply);
}

static void step(void *context)
{
	struct consumer_link *consumer = context;
	struct consumer_read *read = consumer->read;
	if (channel_backlog(consumer->peer->channel))
		return; // until it has drained
	if (readout_step(&read->readout, consumer->session, &read->sink)) {
		finish(consumer);
		return;
	}
	send_reply(read);
	if (!channel_backlog(consumer->peer->channel))
		timer_start(read->timer, 0);
}

void consumer_read_start(struct consumer_link *consumer, struct pending_reply pending_reply)
{
	if (!consumer->session || consumer->session->file || consumer->read ||
	    !pending_reply.is_open) {
		peer_refuse(consumer->peer, &pending_reply);
		return;
	}
	consumer->read = xmalloc(sizeof(*consumer->read));
	*consumer->read = (struct consumer_read){
		.sink.write = write_packet,
		.consumer = consumer,
		.pending_reply = pending_reply,
		.timer = loop_timer_create(consumer->service->loop, step, consumer),
	};
	step(consumer);
}

void consumer_read_resume(struct consumer_link *consumer)
{
	if (consumer->read)
		step(consumer);
}

void consumer_read_cancel(struct consumer_link *consumer)
{
	if (!consumer->read)
		return;
	peer_refuse(consumer->peer, &consumer->read->pending_reply);
	finish(consumer);
}
