// The way from packets to the bytes of a trace file:
//
//   sink --> a batch --> filter --> compression --> descriptor --> on_batch
//
// When a write fails, a regular file is cut back to its last whole packet, so that it still opens.
// Compressing and writing are waits (base/worker.h). A cancelled job gives up on a non-blocking
// descriptor that takes nothing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "filter/trace_filter.h"
#include "wire/compression.h"
#include "wire/sink.h"

enum {
	OUTPUT_ONLY_MEASURES = -1 // in place of a descriptor: tells how large a file would be
};

// What is done to the packets on their way into a file. A zeroed struct does nothing.
struct trace_encoding {
	struct compression compression; // must have been prepared
	struct trace_filter *filter;	// a packet of which it leaves nothing is left out
};

// Must not move after its _init.
struct output_chain {
	struct packet_sink sink; // refuses packets once the file has failed or is at its limit
	int fd;			 // borrowed
	struct trace_encoding encoding; // has a reference to the filter

	// The owner may set these.
	uint64_t max_size; // the packet that would pass it is refused, and so are all later ones
	// Is told the fate of every packet, in their order and as they were before the filter. Both
	// spans are Traces, and may be empty.
	void (*on_batch)(void *context, struct span written, struct span unwritten);
	void *context;

	// The owner may read these.
	uint64_t size; // of the file
	int error;     // the first negative errno; nothing is written after it
	bool is_at_max;

	bool is_regular_file;
	struct buffer batch;
};

// `encoding` may be NULL.
void output_chain_init(struct output_chain *chain, int fd, const struct trace_encoding *encoding);
// Replaces the filter for the packets that follow, unless `filter` is NULL.
void output_chain_use_filter(struct output_chain *chain, struct trace_filter *filter);
// Drops whatever has not been flushed. Accepts a zeroed struct.
void output_chain_deinit(struct output_chain *chain);

// Hands the batch to the kernel. Returns chain->error.
int output_chain_flush(struct output_chain *chain);
// The same, and then all the packets of a Trace, which are not copied.
int output_chain_write(struct output_chain *chain, struct span trace);
// The largest size that the file can have after a flush.
uint64_t output_chain_max_size(const struct output_chain *chain);
