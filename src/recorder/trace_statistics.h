// What a trace holds and what was lost on its way, told from its own packets.
#pragma once

#include <stdint.h>

#include "base/map.h"
#include "base/span.h"
#include "base/string_list.h"

// What a session's buffers report.
struct service_losses {
	uint64_t buffer_bytes, written_bytes;
	uint64_t overwritten_bytes, overwritten_chunks;
	uint64_t discarded_chunks;
	uint64_t malformed; // packets and chunks that a producer got wrong
	uint64_t abandoned_packets, failed_flushes;
};

struct service_losses service_losses_read(struct span trace_stats);

// A zeroed struct is empty.
struct trace_statistics {
	uint64_t events;       // from the kernel
	uint64_t track_events; // the ends of slices, instants and counter values
	uint64_t unpaired_slices;
	uint64_t other_packets;		     // with data from any other source
	uint64_t kernel_lost, producer_lost; // events
	uint64_t bad_pages;
	uint64_t gaps; // marks of loss, whatever its cause
	struct service_losses service;

	// What the ftrace sources could not do.
	struct strings unknown_events, failures;
	struct strings refusals; // why one records nothing at all

	struct map sequences; // those seen
	struct kernel_counters *counters;
	size_t counter_count;
};

void trace_statistics_deinit(struct trace_statistics *statistics);
void trace_statistics_add(struct trace_statistics *statistics, struct span packet);
