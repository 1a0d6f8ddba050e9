#include "service/consumer_read.h"

#include "base/cleanup.h"
#include "service/readout.h"
#include "trace_numbers.h"
#include "wire/pieces.h"
#include "wire/writer.h"

enum {
	REPLY_SIZE = CHANNEL_MAX_FRAME - 512, // leaves room for the frame around the reply
	SLICE_OVERHEAD = 16,		      // at most, for a slice's tags and lengths
};

struct consumer_read {
	struct packet_sink sink; // first, so that write_packet can find the rest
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

// Writes a Slice up to its data. Its length is worked out beforehand, so that the data need not be
// moved afterwards.
static void begin_slice(struct buffer *reply, size_t data_size, bool is_last)
{
	size_t length_size = 1;
	for (size_t rest = data_size >> 7; rest; rest >>= 7)
		length_size++;
	// Two bytes for last_slice_for_packet, and one for the data's tag.
	wire_header(reply, READ_BUFFERS_RESPONSE_SLICES, 2 + 1 + length_size + data_size);
	wire_uint(reply, READ_BUFFERS_RESPONSE_SLICE_LAST_SLICE_FOR_PACKET, is_last);
	wire_header(reply, READ_BUFFERS_RESPONSE_SLICE_DATA, data_size);
}

// Cuts a packet into slices that fit into replies. Older clients want data in every slice, so
// last_slice_for_packet goes on the slice with the last byte, and not on an empty one after it.
static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct consumer_read *read = (struct consumer_read *)sink;
	size_t left = spans_size(pieces, count);
	struct piece_reader reader = { .next = pieces };
	while (left) {
		// Start a new reply unless this one has room for the rest, or is half empty.
		if (read->reply.size + SLICE_OVERHEAD + MIN(left, REPLY_SIZE / 2) > REPLY_SIZE)
			send_reply(read);
		// A packet is queued whole, even if it is larger than the limit on the backlog. The
		// allowance ends whenever the socket has taken all, so it is renewed for each
		// slice.
		channel_allow_burst(read->consumer->peer->channel,
				    left + left / 64 + CHANNEL_MAX_BACKLOG);
		size_t size = MIN(left, REPLY_SIZE - SLICE_OVERHEAD - read->reply.size);
		left -= size;
		begin_slice(&read->reply, size, left == 0);
		pieces_copy(&reader, buffer_reserve(&read->reply, size), size);
		read->reply.size += size;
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
		return; // consumer_read_resume follows when the backlog has drained
	if (readout_step(&read->readout, consumer->session, &read->sink)) {
		finish(consumer);
		return;
	}
	send_reply(read);
	if (!channel_backlog(consumer->peer->channel))
		timer_start(read->timer, 0);
}

void consumer_read_start(struct consumer_link *consumer, struct pending_reply pending_reply,
			 bool applies_filter)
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
		.readout.leaves_filter = applies_filter,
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
