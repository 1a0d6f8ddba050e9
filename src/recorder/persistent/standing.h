// The standing sessions of `service -c`, which are consumers of that service. This module makes the
// set of running sessions follow a list of plans, and serves the recorder port for them.
#pragma once

#include <uv.h>

#include "ipc/listener.h"
#include "ipc/service_socket.h"
#include "recorder/persistent/recorder_port.h"
#include "recorder/persistent/standing_plan.h"

struct standing_options {
	struct service_socket service; // our own service's consumer socket, as it was at the start
	const struct tracefs *fs;      // borrowed; may be NULL
	// Called when the latest standing_apply has taken effect: each session without a plan is
	// gone, and each other session has started or failed.
	void (*on_settled)(void *context);
	void *context;
};

struct standing;

// Takes over the listener of the recorder port, unless that is NULL. There are no sessions yet.
struct standing *standing_create(uv_loop_t *loop, const struct standing_options *options,
				 struct listener *listener);
// Only after an empty list of plans has taken effect.
void standing_destroy(struct standing *standing);

// Takes the list, which may be empty. A session whose plan is unchanged goes on undisturbed. The
// others end, and then the new plans start. A plan with a flaw does not replace a session that is
// recording.
void standing_apply(struct standing *standing, struct standing_plan *plans);

// Has every flight recorder take a snapshot, within its rate limit. False if none is recording.
bool standing_save_all(struct standing *standing, const char *cause);
