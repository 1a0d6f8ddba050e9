// A service's counters for one session, summed over its buffers.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/checkpoint.h"
#include "base/span.h"

// How far back a flight recorder has every event, in nanoseconds. All are 0 for any other session.
struct history {
	uint64_t since; // on the boot clock
	uint64_t length;
	uint64_t wanted; // the length that a snapshot was to have, or 0
};

struct service_counters {
	struct history history;
	uint64_t buffer_bytes, written_bytes;
	uint64_t overwritten_bytes, overwritten_chunks;
	uint64_t discarded_chunks; // which found their buffer full
	uint64_t malformed;	   // packets and chunks that a producer got wrong
	uint64_t abandoned_packets;
};

// Reads an encoded TraceStats. An empty span gives zeroes.
struct service_counters service_counters_read(struct span trace_stats);

// Adds a gap for each kind of loss that the counters show, since they count no events. With
// `overwrites_by_design`, overwritten chunks are no loss.
void service_counters_add_gaps(const struct service_counters *counters, bool overwrites_by_design,
			       struct losses *losses);
