// Drives one session from the consumer's side: starts it, reads it as it goes, and ends it whole.
#pragma once

#include <uv.h>

#include "base/failure.h"
#include "config/trace_config.h"
#include "recorder/trace_statistics.h"
#include "wire/sink.h"

// All but on_done may be NULL, and only that one may destroy the recording.
struct recording_handler {
	// The sources are recording, or the session awaits its trigger. The tally has their setup.
	void (*on_started)(void *context);
	void (*on_progress)(void *context); // a read has ended, or the statistics are new
	void (*on_synced)(void *context);
	void (*on_clone_trigger)(void *context, struct span hit);
	void (*on_done)(void *context, const char *error); // NULL if it ended well
	void *context;
};

struct recording_options {
	const struct trace_config *config; // borrowed
	struct packet_sink *sink; // borrowed; NULL if the session is only there to be cloned
	// Read while it runs, and sooner than the period if the buffers fill fast. Otherwise the
	// period is only that of the statistics.
	bool is_streaming;
	uint32_t period_ms, flush_period_ms; // 0 for never
};

struct recording;

// Takes the socket, which is connected to a service's consumer port.
int recording_create(struct recording **out, uv_loop_t *loop, int fd,
		     const struct recording_options *options,
		     const struct recording_handler *handler, struct failure *err);
void recording_destroy(struct recording *recording); // accepts NULL

// Flushes, stops, and reads the rest. on_done follows.
void recording_stop(struct recording *recording);
// Has the sources forget their incremental state, flushes, and reads. on_synced follows once all
// that was recorded before the latest such call has reached the sink, unless the session ends
// first.
void recording_sync(struct recording *recording);

const struct trace_statistics *recording_statistics(const struct recording *recording);
