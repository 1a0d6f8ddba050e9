// Counts what a trace holds and what was lost on its way, from the trace's own packets.
#pragma once

#include <stdint.h>

#include "base/map.h"
#include "base/span.h"
#include "base/string_list.h"

// The service's counters for one session, summed over its buffers.
struct service_losses {
	uint64_t buffer_bytes, written_bytes;
	uint64_t overwritten_bytes, overwritten_chunks;
	uint64_t discarded_chunks; // which found their buffer full
	uint64_t malformed;	   // packets and chunks that a producer got wrong
	uint64_t abandoned_packets, failed_flushes;
};

// Reads an encoded TraceStats. An empty span gives zeroes.
struct service_losses service_losses_read(struct span trace_stats);

// A zeroed struct is empty.
struct trace_statistics {
	uint64_t events;	// from the kernel
	uint64_t track_events;	// the ends of slices, instants and counter values
	uint64_t other_packets; // with data from any other source

	uint64_t kernel_lost;	  // events that the kernel overwrote or dropped
	uint64_t producer_lost;	  // events that found the shared memory full
	uint64_t bad_pages;	  // pages or events that the producer could not parse
	uint64_t unpaired_slices; // beginnings without an end, and ends without a beginning
	uint64_t gaps;		  // places where the trace marks a loss, whatever its cause
	struct service_losses service;

	// What the ftrace sources could not do.
	struct strings unknown_events, failures;
	struct strings refusals; // each says why a source records nothing at all

	// Private.
	struct map sequences;		  // the ids that have been seen
	struct kernel_counters *counters; // one for each ftrace source
	size_t counter_count;
};

void trace_statistics_deinit(struct trace_statistics *statistics);
// Counts one TracePacket. Any bytes are safe input.
void trace_statistics_add(struct trace_statistics *statistics, struct span packet);
