// One standing session, and what its two modes have to provide.
#pragma once

#include "base/loop.h"
#include "output/trace_folder.h"
#include "recorder/persistent/snapshot_queue.h"
#include "recorder/persistent/standing_plan.h"
#include "recorder/recording.h"

struct standing_session {
	struct standing *owner;
	uv_loop_t *loop;
	struct standing_plan *plan;
	const struct standing_mode *mode;
	void *state; // the mode's
	struct trace_folder folder;
	struct recording *recording; // NULL while it waits to try again
	uint64_t unread_count;	     // of the events that were saved before the latest attempt
	struct timer *retry_timer;
	struct failure error; // why it last ended by itself
	bool has_tried, is_ending;
	bool has_stopped; // it is leaving, and its recording is kept only for the last snapshots
	struct standing_session *next;
};

// The callbacks of its recording get the session as their context.
struct standing_mode {
	const char *name;
	void (*init)(struct standing_session *session);
	void (*deinit)(struct standing_session *session);
	// Before each recording: fills in what the mode needs, but for on_started and on_done.
	void (*prepare)(struct standing_session *session, struct recording_options *options,
			struct recording_handler *handler);
	void (*on_ended)(struct standing_session *session); // after each; may be NULL
	// The session is leaving. True once the mode has nothing left to save from the recording;
	// until then it calls standing_proceed whenever that may have changed. May be NULL.
	bool (*finish_saving)(struct standing_session *session);
	// Appends fields of a StandingStatus.
	void (*describe)(struct standing_session *session, struct buffer *out);
};

extern const struct standing_mode continuous_mode, flight_recorder_mode;

void standing_proceed(struct standing *standing);

// Asks for a snapshot. A waiter, which may be NULL, is exempt from the rate limit, and is called
// exactly once.
void flight_recorder_save(struct standing_session *session, const char *cause,
			  snapshot_waiter *waiter, void *context);
