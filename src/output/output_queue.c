#include "output/output_queue.h"

#include "account/packet_contents.h"
#include "trace_numbers.h"
#include "wire/buffer_sink.h"
#include "wire/reader.h"

enum {
	BATCH_BYTES = 120 << 10,
	FULL_BYTES = 240 << 10,
};

struct batch {
	struct output_queue *queue;
	struct buffer trace;
};

static void update_fullness(struct output_queue *queue)
{
	bool is_full = queue->posted_bytes >= FULL_BYTES;
	if (is_full == queue->is_full)
		return;
	queue->is_full = is_full;
	if (queue->on_full)
		queue->on_full(queue->filler, is_full);
}

static void write_batch(void *context)
{
	const struct batch *batch = context;
	batch->queue->write(batch->queue->context, span_of(&batch->trace));
}

static void on_written(void *context)
{
	struct batch *batch = context;
	struct output_queue *queue = batch->queue;
	queue->posted_bytes -= batch->trace.size;
	// One buffer is kept, since fresh memory costs a page fault for each page.
	buffer_deinit(&queue->spare);
	queue->spare = batch->trace;
	queue->spare.size = 0;
	free(batch);
	update_fullness(queue);
}

void output_queue_flush(struct output_queue *queue)
{
	if (!queue->gathered.size)
		return;
	struct batch *batch = xmalloc(sizeof(*batch));
	*batch = (struct batch){ queue, queue->gathered };
	queue->gathered = (struct buffer){ 0 };
	queue->has_data = false;
	queue->posted_bytes += batch->trace.size;
	worker_post(queue->worker, write_batch, on_written, batch);
	update_fullness(queue);
}

void output_queue_then(struct output_queue *queue, void (*run)(void *context),
		       void (*done)(void *context), void *context)
{
	output_queue_flush(queue);
	worker_post(queue->worker, run, done, context);
}

static bool is_data(struct span packet)
{
	if (wire_get_bytes(packet, TRACE_PACKET_FTRACE_EVENTS).data) // without counting its events
		return true;
	struct packet_contents contents = packet_contents_of(packet);
	return contents.sequence != SERVICE_SEQUENCE_ID && !contents.checkpoint.data &&
	       !contents.ftrace_stats.data;
}

static bool add_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct output_queue *queue = (struct output_queue *)sink;
	if (!queue->gathered.data) {
		queue->gathered = queue->spare;
		queue->spare = (struct buffer){ 0 };
	}
	trace_append(&queue->gathered, pieces, count);
	if (!queue->has_data && (count > 1 || is_data(pieces[0]))) {
		queue->has_data = true;
		queue->data_count++;
	}
	if (queue->gathered.size >= BATCH_BYTES)
		output_queue_flush(queue);
	return true;
}

void output_queue_init(struct output_queue *queue, struct worker *worker,
		       void (*write)(void *context, struct span trace), void *context)
{
	*queue = (struct output_queue){
		.sink.write = add_packet, .worker = worker, .write = write, .context = context
	};
}

void output_queue_deinit(struct output_queue *queue)
{
	buffer_deinit(&queue->gathered);
	buffer_deinit(&queue->spare);
}
