// The account of loss: takes a trace's packets, and gives the verdict on them.
//
// Each of our data sources writes checkpoints, which count what it has passed on and what it knows
// to be lost. A stream's part in a trace runs from an opening position to its last checkpoint:
//
//   passed on (last - opening)  -  found in the trace  =  lost on the way, whoever lost it
//
// So a drop that nobody reported still shows. A trace is whole only if each source of its config
// has a stream that ends in a checked checkpoint, with that difference and every count of loss at
// 0.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/service_counters.h"
#include "account/stream.h"
#include "account/stretches.h"
#include "account/verdict.h"
#include "base/map.h"
#include "base/span.h"

// A zeroed struct is empty. The owner may read the first group of members.
struct account {
	uint64_t kernel_events, track_events, samples, other_packets;
	struct service_counters service; // the latest

	// Set by positions.c: this is the account of all the files that a session is cut into.
	bool spans_files;
	struct losses untold; // as for a stream, of the sequences that have no checkpoints

	struct stream *streams, *last_used;
	size_t stream_count;
	struct map by_sequence, by_id;
	struct buffer config; // the latest TraceConfig
	size_t config_count;  // each file has one
	bool is_snapshot, is_rotated;

	// Of the parts that have ended.
	struct verdict ended;
	struct strings ended_sources;
	struct stretches stretches;
	bool has_uncounted_part;
};

void account_deinit(struct account *account); // leaves it empty
// Takes one uncompressed TracePacket. Any bytes are safe input.
void account_add(struct account *account, struct span packet);
// Takes a packet that was meant for the trace, and was kept out for a cause such as LOSS_DISK.
void account_add_unwritten(struct account *account, struct span packet, int cause);
// The same two, for each packet of a Trace.
void account_add_all(struct account *account, struct span trace);
void account_add_all_unwritten(struct account *account, struct span trace, int cause);
// Takes a TraceStats that did not come in a packet.
void account_add_stats(struct account *account, struct span trace_stats);

bool account_has_checkpoints(const struct account *account);
// True if any producer's linux.ftrace has started, well or badly.
bool account_has_heard_of_ftrace(const struct account *account);
// The verdict on the packets so far, taken as a finished trace. The caller frees it.
struct verdict account_judge(const struct account *account);
// The loss and the outcomes so far, while more packets are to come. The result is never whole.
struct verdict account_judge_so_far(const struct account *account);

// For this folder alone.
// Adds a doubt for each source that the TraceConfig lists more often than `sources` does.
void account_doubt_missing_sources(struct span config, const struct strings *sources,
				   struct verdict *verdict);

static inline uint64_t account_events(const struct account *account)
{
	return account->kernel_events + account->track_events + account->samples;
}
