// The standing sessions of `service -c`, which are consumers of that service. This module makes the
// set of running sessions follow a config, and the commands that switch one on or off.
#pragma once

#include <uv.h>

#include "ipc/service_socket.h"
#include "recorder/persistent/plan_set.h"
#include "recorder/persistent/standing_session.h"

struct standing_options {
	struct service_socket service; // our own service's consumer socket, as it was at the start
	const struct tracefs *fs;      // borrowed; may be NULL
	// Called when the latest standing_apply has taken effect: each session without a plan is
	// gone, and each other session has started or failed.
	void (*on_settled)(void *context);
	void *context;
};

// Others may read the first group of members.
struct standing {
	struct standing_environment environment;
	struct plan_set config;
	struct strings changes; // what the latest standing_apply has done to each session

	struct standing_options options;
	struct strings switched; // the sessions that a command has set against their autostart
	struct timer *reconcile_timer, *budget_timer;
	bool is_saving_budget; // budget_timer is running
	bool is_applied;       // the owner has been told that the config has taken effect
};

// There are no sessions yet.
struct standing *standing_create(uv_loop_t *loop, const struct standing_options *options);
// Only after an empty config has taken effect.
void standing_destroy(struct standing *standing);

// Takes the config, which may be empty, and leaves *config empty. A session that is to record the
// same goes on undisturbed. The others end, and then the new plans start. A plan with a flaw does
// not replace a session that is recording. `group` is for the files, or NO_GROUP.
void standing_apply(struct standing *standing, struct plan_set *config, gid_t group);

// NULL if there is no such session, or only one that is ending.
struct standing_session *standing_find(const struct standing *standing, const char *name);
// Switches a session on or off, whatever its autostart says. That holds until the next such call,
// or until a reload changes its autostart. An unknown name is ignored.
void standing_switch(struct standing *standing, const char *name, bool on);

// Has every flight recorder take a snapshot, within its rate limit. False if none is recording.
// See flight_recorder_save for `lost_producer`.
bool standing_save_all(struct standing *standing, const char *cause, pid_t lost_producer);
