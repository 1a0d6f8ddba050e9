// Drives one session from the consumer's side. It starts the session, reads it into a sink, and
// stops it without losing the last data. It works with our service and with upstream's.
#pragma once

#include <uv.h>

#include "base/failure.h"
#include "config/trace_config.h"
#include "recorder/trace_statistics.h"
#include "wire/sink.h"

// All callbacks but on_done may be NULL. Only on_done may destroy the recording.
struct recording_handler {
	// The sources are recording, or the session awaits its start trigger. If there is a sink,
	// the statistics now tell what went wrong in the sources' setup.
	void (*on_started)(void *context);
	void (*on_progress)(void *context); // a read has ended, or the statistics are new
	void (*on_synced)(void *context);   // see recording_sync
	void (*on_clone_trigger)(void *context, struct span hit); // a CloneTriggerHit
	void (*on_done)(void *context, const char *error); // the last call; NULL if all went well
	void *context;
};

struct recording_options {
	const struct trace_config *config; // borrowed
	struct packet_sink *sink; // borrowed; NULL if the session is only there to be cloned
	// If set, the trace is read every period_ms, and sooner if the buffers fill fast. Otherwise
	// it is read only at its start and its end, and period_ms is how often the statistics are
	// fetched.
	bool is_streaming;
	uint32_t period_ms;	  // 0 for never
	uint32_t flush_period_ms; // only while streaming; 0 for never
};

struct recording;

// Takes the socket, which is connected to a service's consumer port.
int recording_create(struct recording **out, uv_loop_t *loop, int fd,
		     const struct recording_options *options,
		     const struct recording_handler *handler, struct failure *err);
void recording_destroy(struct recording *recording); // accepts NULL

// Flushes, stops the session, and reads the rest. on_done follows. Further calls do nothing.
void recording_stop(struct recording *recording);

// Has the sources clear their incremental state, flushes, and reads. on_synced follows once all
// that was recorded before the latest such call has reached the sink, unless the session ends
// first.
void recording_sync(struct recording *recording);

const struct trace_statistics *recording_statistics(const struct recording *recording);
