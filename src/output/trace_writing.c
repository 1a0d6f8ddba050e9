#include "output/trace_writing.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "trace_numbers.h"

enum {
	STALL_MS = 3000,
	STALL_CHECK_MS = 250,
	LAST_PACKETS_BYTES = 1024, // kept back from `max_size`, to count what was left out
};

static void on_batch(void *context, struct span written, struct span unwritten)
{
	struct trace_writing *writing = context;
	positions_add_written(&writing->positions, writing, written);
	positions_add_unwritten(&writing->positions, unwritten,
				writing->output->chain.error ? LOSS_DISK : LOSS_QUOTA);
}

static void write_trace(void *context, struct span trace)
{
	struct trace_writing *writing = context;
	output_chain_write(&writing->output->chain, span_of(&writing->first_packets));
	buffer_deinit(&writing->first_packets);
	output_chain_write(&writing->output->chain, trace);
}

static void check_for_stall(void *context)
{
	struct trace_writing *writing = context;
	if (worker_waiting_ms(writing->queue.worker) < STALL_MS) {
		timer_start(writing->stall_timer, STALL_CHECK_MS);
		return;
	}
	log_error("gave up on %s, which has taken nothing for %d s; the rest of the trace is lost",
		  output_name(writing->output), STALL_MS / 1000);
	writing->is_abandoned = true;
	uv_stop(writing->loop);
}

void trace_writing_init(struct trace_writing *writing, uv_loop_t *loop, struct output *output,
			uint64_t max_size, const struct file_identity *identity)
{
	*writing = (struct trace_writing){
		.output = output,
		.loop = loop,
		.max_size = max_size,
		.stall_timer = loop_timer_create(loop, check_for_stall, writing),
	};
	output_queue_init(&writing->queue, worker_create(loop), write_trace, writing);
	identity_write(identity, &writing->first_packets);
	output->chain.on_batch = on_batch;
	output->chain.context = writing;
	output->chain.max_size = max_size - MIN(max_size / 4, LAST_PACKETS_BYTES);
}

void trace_writing_deinit(struct trace_writing *writing)
{
	writing->output->chain.on_batch = NULL;
	worker_destroy(writing->queue.worker);
	output_queue_deinit(&writing->queue);
	loop_timer_destroy(writing->stall_timer);
	buffer_deinit(&writing->first_packets);
	positions_deinit(&writing->positions);
	verdict_deinit(&writing->verdict);
}

// A file that is full may still have room for the few bytes that say what it lacks. Its chain takes
// no more, so they go through a second one.
static void append_loss_counts(struct trace_writing *writing)
{
	struct output_chain *chain = &writing->output->chain;
	AUTO(buffer_deinit) struct buffer trace = { 0 };
	positions_close(&writing->positions, writing, true, &trace);
	AUTO(output_chain_deinit) struct output_chain last;
	output_chain_init(&last, chain->fd, NULL);
	output_chain_use_filter(&last, chain->encoding.filter);
	last.size = chain->size;
	last.max_size = writing->max_size;
	if (chain->size && (chain->is_regular_file || !chain->error))
		output_chain_write(&last, span_of(&trace));
	chain->size = last.size;
}

static void write_last_packets(void *context)
{
	struct trace_writing *writing = context;
	struct account *account = &writing->positions.account;
	struct output_chain *chain = &writing->output->chain;
	if (writing->snapshot_time) {
		AUTO(buffer_deinit) struct buffer trace = { 0 };
		positions_close_snapshot(account, account, LOSS_QUOTA, writing->snapshot_time,
					 &trace);
		account->spans_files = false; // so that these positions count, as for a reader
		account_add_all(account, span_of(&trace));
		chain->on_batch = NULL;
		output_chain_write(chain, span_of(&trace));
	}
	writing->verdict = account_judge(account);
	if (!writing->snapshot_time && (chain->error || chain->is_at_max))
		append_loss_counts(writing);
}

static void stop_loop(void *context)
{
	struct trace_writing *writing = context;
	uv_stop(writing->loop);
}

void trace_writing_finish(struct trace_writing *writing)
{
	output_queue_then(&writing->queue, write_last_packets, stop_loop, writing);
}

void trace_writing_hurry(struct trace_writing *writing)
{
	if (++writing->signal_count > 1 || !writing->output->chain.is_regular_file)
		timer_start(writing->stall_timer, 0);
}
