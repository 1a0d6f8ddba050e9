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
//
// A session can also be created switched off. It then only looks after its files, until it is
// switched on or ended.
#pragma once

#include "account/running.h"
#include "base/loop.h"
#include "ipc/service_socket.h"
#include "output/trace_folder.h"
#include "recorder/persistent/standing_plan.h"
#include "recorder/recording.h"

#define STANDING_BUDGET_IS_SPENT \
	"today's budget for writing is spent; raise write_kb_per_day, or record less"

// What all the sessions of a process share. It outlives them.
struct standing_environment {
	uv_loop_t *loop;
	struct service_socket service;
	const struct tracefs *fs;	   // borrowed; may be NULL
	struct standing_session *sessions; // the oldest first
	struct folder_set folders;
	// A session has started, has failed, or may be further on with its ending. The callback
	// must not destroy a session.
	void (*on_change)(void *context);
	void *context;
};

struct standing_session {
	struct standing_environment *environment;
	struct standing_plan *plan;	   // only a job replaces it, so a job may borrow from it
	struct standing_plan *latest_plan; // what `plan` will be once those jobs have run
	const struct standing_mode *mode;
	void *state; // the mode's own
	struct trace_folder folder;
	struct worker *worker;	     // does all that touches the folder
	struct recording *recording; // NULL while the session waits to try again
	struct timer *retry_timer;
	struct timer *settle_timer;  // limits how long a slow disk can put off `is_settled`
	uint64_t unread_count;	     // see saved_count in unread_events.h
	struct failure error;	     // why the last recording ended; empty once another has started
	struct failure shortfall;    // the first thing that the recording lacks; empty if none
	struct failure folder_error; // why no snapshot could be saved, as of the last refresh

	struct strings absent; // the patterns of events that this kernel did not have at the start
	struct timer *absent_timer; // looks whether a module has brought one
	uint32_t absent_period_s;

	// The latest creation, change or switch has had its effect: the session is recording, has
	// failed, or is off. Commands and the start of the process wait for this.
	bool is_settled;
	bool is_off, is_ending;
	bool is_attempting;			// a job is preparing the next recording
	bool is_recording, has_failed_to_start; // said of the present recording
	bool is_rescanning;			// a refresh has posted its job
	bool has_left_folder, awaits_worker;	// steps of standing_session_wind_down
	bool has_stopped; // the session is ending, and keeps its recording only for snapshots
	struct standing_session *next;
};

struct standing_mode {
	const char *name;
	// These make and free session->state.
	void (*init)(struct standing_session *session);
	void (*deinit)(struct standing_session *session);
	// Called before each recording, to fill in the options and callbacks that the mode needs.
	// The callbacks get the session as their context. on_started, on_slow_start and on_done are
	// set already.
	void (*prepare)(struct standing_session *session, struct recording_options *options,
			struct recording_handler *handler);
	void (*on_started)(struct standing_session *session); // not for a failed start; may be NULL
	// Called once the plan has changed, in a way that leaves the recording as it is, and when
	// the session is switched on.
	void (*on_changed)(struct standing_session *session);
	// Called after each recording, also after one that could not start.
	void (*on_ended)(struct standing_session *session);
	// Called while the session is ending. True once the mode has nothing left to save. Until
	// then, the mode calls standing_session_notify whenever that may have changed. May be NULL.
	bool (*finish_saving)(struct standing_session *session);
	// Appends the mode's fields of a StandingStatus, and fills in what `running` needs to know
	// of the mode for a verdict.
	void (*describe)(struct standing_session *session, struct running_session *running,
			 struct buffer *out);
};

// Holds the plan, and starts recording unless `is_off`. A failure to start is logged, and tried
// again later.
struct standing_session *standing_session_create(struct standing_environment *environment,
						 struct standing_plan *plan,
						 const struct standing_mode *mode, bool is_off);
// Only after standing_session_wind_down has returned true.
void standing_session_destroy(struct standing_session *session);

// Replaces the plan by one that records the same. The recording goes on.
void standing_session_change(struct standing_session *session, struct standing_plan *plan);
void standing_session_switch_on(struct standing_session *session);
// Has the budget and the last number written to the disk.
void standing_session_save_state(struct standing_session *session);

// Marks the session as ending. It starts no further recording.
void standing_session_end(struct standing_session *session);
// Stops an ending session's recording, and has its mode save what is left. Returns true when both
// are done. Until then, call it again after each on_change.
bool standing_session_wind_down(struct standing_session *session);

// True if an ending session records no more, and waits for a disk that has stalled.
bool standing_session_is_only_writing(const struct standing_session *session);
// Calls the environment's on_change.
void standing_session_notify(const struct standing_session *session);

bool standing_session_disk_is_stalled(const struct standing_session *session);
