// What one TracePacket means to the account of loss.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"

struct packet_contents {
	uint64_t sequence;
	uint64_t kernel_events, track_events, samples;
	uint64_t repeated_events; // that a merge has taken out, since an earlier packet has them
	// The data of a span is NULL if the packet lacks that message.
	struct span checkpoint, ftrace_stats, trace_stats, trace_config;
	bool has_bundle;
	bool is_copy;	   // the account counts the original
	bool follows_loss; // of packets; a service also sets this on a sequence's first packet

	bool marks_loss; // of events, in a bundle or as a track event
	bool has_bad_page;
	uint64_t marked_events; // how many; 0 if the mark does not say
};

// Any bytes are safe input. The spans point into the packet.
struct packet_contents packet_contents_of(struct span packet);
