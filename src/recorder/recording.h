// Drives one session from the consumer's side. It starts the session, reads it into a queue, and
// stops it without losing the last data. It works with our service and with upstream's.
#pragma once

#include <uv.h>

#include "account/outcome.h"
#include "base/failure.h"
#include "config/trace_config.h"
#include "output/output_queue.h"
#include "wire/sink.h"

enum {
	RECORDING_START_TIMEOUT_S = 20
};

// All callbacks but on_done may be NULL. Only on_done may destroy the recording.
struct recording_handler {
	// The sources are recording, or the session awaits its start trigger. Or else some have
	// failed, or have not answered in time: the outcomes tell.
	void (*on_started)(void *context, const struct outcomes *outcomes);
	// Our producer is alive, but has been setting up for RECORDING_START_TIMEOUT_S. The wait
	// goes on.
	void (*on_slow_start)(void *context);
	void (*on_read)(void *context);	  // the queue has all packets of a read
	void (*on_stats)(void *context);  // recording_stats is new
	void (*on_synced)(void *context); // see recording_sync
	void (*on_clone_trigger)(void *context, struct span hit); // a CloneTriggerHit
	void (*on_done)(void *context, const char *error); // the last call; NULL if all went well
	void *context;
};

struct recording_options {
	const struct trace_config *config; // borrowed
	// What leaves the queue must go through the config's filter.
	struct output_queue *queue; // borrowed; NULL if the session is only there to be cloned
	bool has_own_producer;	    // which confirms every start, however it went
	// If set, the trace is read every period_ms, and sooner if the buffers fill fast. Otherwise
	// it is read only at its start and its end, and period_ms is how often the statistics are
	// fetched.
	bool is_streaming;
	uint32_t period_ms;	  // 0 for never
	uint32_t flush_period_ms; // only while streaming; 0 for never
	// For streaming from our own service with only our own producer. The service then says when
	// to read, in place of period_ms, and the flushes pause while they bring nothing.
	bool waits_for_data;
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
// that was recorded before the latest such call has reached the queue, unless the session ends
// first.
void recording_sync(struct recording *recording);

// Goes on with a config that differs only in its triggers and its clear period. It is borrowed in
// place of the old one. Only for our own service.
void recording_change_triggers(struct recording *recording, const struct trace_config *config);

// Flushes, and fetches the service's statistics, which then have the sources' latest checkpoints.
void recording_refresh(struct recording *recording);
bool recording_is_refreshing(const struct recording *recording);
// During on_read: the time on the boot clock up to which the queue has had all that sources have
// flushed. 0 before the first flush.
uint64_t recording_complete_until(const struct recording *recording);
// True while the queue is full, and so nothing is taken from the service.
bool recording_is_held(const struct recording *recording);
// The latest TraceStats that were fetched. Valid until the loop goes on.
struct span recording_stats(const struct recording *recording);
