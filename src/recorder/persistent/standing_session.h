// One standing session. It keeps a recording running, and tries again when the recording fails.
// What becomes of the recorded data is up to its mode: see continuous.h and flight_recorder.h.
//
//                 the recording fails, fails to start, or ends
//   create --> RECORDING --------------------> WAITING     (`recording` is NULL)
//                 |      <--------------------    |
//                 |           after 10 s          |
//                 +------ standing_session_end ---+
//                                |
//                                v
//                             ENDING --> destroy, once standing_session_wind_down returns true
#pragma once

#include "account/running.h"
#include "base/loop.h"
#include "ipc/service_socket.h"
#include "output/trace_folder.h"
#include "recorder/persistent/standing_plan.h"
#include "recorder/recording.h"

// What all the sessions of a process share. It outlives them.
struct standing_environment {
	uv_loop_t *loop;
	struct service_socket service;
	const struct tracefs *fs;	   // borrowed; may be NULL
	struct standing_session *sessions; // the oldest first
	struct trace_folder *folders;	   // of all sessions, which may share a disk
	// A session has started, has failed, or may be further on with its ending. The callback
	// must not destroy a session.
	void (*on_change)(void *context);
	void *context;
};

struct standing_session {
	struct standing_environment *environment;
	struct standing_plan *plan; // owned
	const struct standing_mode *mode;
	void *state; // the mode's own
	struct trace_folder folder;
	struct worker *worker;	     // does all that touches the folder
	struct recording *recording; // NULL while the session waits to try again
	struct timer *retry_timer;
	struct timer *ready_timer; // limits how long a slow disk can put off `has_tried`
	uint64_t unread_count;	   // the unread events that were saved before the latest attempt
	struct failure error;	   // why the last recording ended; empty once another has started

	bool has_tried;				// a recording has started or failed
	bool is_recording, has_failed_to_start; // the present recording
	bool is_rescanning, has_released_reserves, awaits_worker;
	bool is_ending;
	bool has_stopped; // the session is ending, and keeps its recording only for snapshots
	struct standing_session *next;
};

struct standing_mode {
	const char *name;
	// These make and free session->state.
	void (*init)(struct standing_session *session);
	void (*deinit)(struct standing_session *session);
	// Called before each recording, to fill in the options and callbacks that the mode needs.
	// The callbacks get the session as their context. on_started and on_done are taken.
	void (*prepare)(struct standing_session *session, struct recording_options *options,
			struct recording_handler *handler);
	void (*on_started)(struct standing_session *session); // not for a failed start; may be NULL
	// Called after each recording, also after one that could not start.
	void (*on_ended)(struct standing_session *session);
	// Called while the session is ending. True once the mode has nothing left to save. Until
	// then, the mode calls standing_session_notify whenever that may have changed. May be NULL.
	bool (*finish_saving)(struct standing_session *session);
	// Appends the mode's fields of a StandingStatus, and says what becomes of the service's
	// buffers.
	void (*describe)(struct standing_session *session, struct running_session *running,
			 struct buffer *out);
};

// Takes the plan, and starts recording. A failure to start is logged, and tried again later.
struct standing_session *standing_session_create(struct standing_environment *environment,
						 struct standing_plan *plan,
						 const struct standing_mode *mode);
// Only after standing_session_wind_down has returned true.
void standing_session_destroy(struct standing_session *session);

// Marks the session as ending. It starts no further recording.
void standing_session_end(struct standing_session *session);
// Stops an ending session's recording, and has its mode save what is left. Returns true when both
// are done. Until then, call it again after each on_change.
bool standing_session_wind_down(struct standing_session *session);

// True if an ending session records no more, and waits for a disk that has stalled.
bool standing_session_is_only_writing(const struct standing_session *session);
// Calls the environment's on_change.
void standing_session_notify(const struct standing_session *session);

// Begins to bring the session's figures up to date. That is over when the second function is true,
// which may take long if a producer is stalled.
void standing_session_refresh(struct standing_session *session);
bool standing_session_is_fresh(const struct standing_session *session);
// Appends the fields of a StandingStatus.
void standing_session_describe(struct standing_session *session, struct buffer *out);
