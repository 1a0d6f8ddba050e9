// A packet sink for the loop, whose packets a worker writes, so that a slow disk or pipe holds up
// nothing else. It never refuses a packet. When it is full, it asks whoever fills it to pause.
#pragma once

#include <stdbool.h>

#include "base/worker.h"
#include "wire/sink.h"

// Must not move.
struct output_queue {
	struct packet_sink sink;
	struct worker *worker;
	void (*write)(void *context, struct span trace); // runs as a job
	void *context;

	// Whoever fills the queue may set these two.
	void (*on_full)(void *context, bool is_full);
	void *filler;

	struct buffer gathered, spare;
	size_t posted_bytes;
	bool has_data;	     // more than statistics and the service's own packets wait for a flush
	uint64_t data_count; // how often has_data has been set
	bool is_full;
};

// The worker is borrowed, and may have other jobs too.
void output_queue_init(struct output_queue *queue, struct worker *worker,
		       void (*write)(void *context, struct span trace), void *context);
// All that was posted must have been written.
void output_queue_deinit(struct output_queue *queue);

// Posts the packets so far, which otherwise wait until they make a batch.
void output_queue_flush(struct output_queue *queue);
// The same, and then a job as worker_post does.
void output_queue_then(struct output_queue *queue, void (*run)(void *context),
		       void (*done)(void *context), void *context);
