// Turns what a session holds into trace packets, a bounded amount at a time: checks the producers'
// packets, appends the trusted fields, adds the service's own packets, and filters and compresses
// if the config asks for that. Reading consumes the buffers.
#pragma once

#include "service/model.h"
#include "wire/compression.h"

// One pass over a session's buffers. A zeroed struct is idle. The struct points into itself,
// so it must not move during a pass.
struct readout {
	struct packet_sink filtering; // first, so that its function can find the rest
	bool leaves_filter;	      // to the consumer; the owner may set this
	bool is_running;
	bool is_final; // the session had ended when the pass began
	size_t buffer; // the index of the one being read
	size_t budget; // the bytes left to this step
	struct session *session;
	struct packet_sink *sink;	  // the first of the stages that the config asks for
	struct packet_sink *after_filter; // and the one that follows the filter
	struct compressing_sink compressor;
	struct buffer joined, filtered; // one packet
	size_t last_discarded;		// the bytes that the filter took out of it
};

// Writes about 100 KiB to the sink, and starts a pass if none is running. True if the pass is over.
bool readout_step(struct readout *readout, struct session *session, struct packet_sink *sink);
// Abandons the pass, if one is running.
void readout_deinit(struct readout *readout);
