// Keeps the standing sessions of `service -c` running, as consumers of that service.
#pragma once

#include <uv.h>

#include "ipc/listener.h"
#include "ipc/service_socket.h"
#include "recorder/persistent/standing_plan.h"

struct standing_options {
	struct service_socket service; // where our own service took its consumers when it started
	const struct tracefs *fs;      // borrowed; may be NULL
	// Each time that the sessions are as the plans say: started, failed, or with no plans all
	// gone.
	void (*on_settled)(void *context);
	void *context;
};

struct standing {
	uv_loop_t *loop;
	struct standing_options options;
	struct standing_session *sessions;
	struct trace_folder *folders;
	struct standing_plan *waiting; // for the sessions that they replace to end
	struct timer *timer;
	bool is_settled;
	struct server *server;
};

#define RECORDER_PORT "RecorderPort"
// Where the recorder port listens, for the caller to free. NULL if the service is on a network.
char *standing_socket_name(const char *consumer_socket);

// Takes over the listener, unless that is NULL.
struct standing *standing_create(uv_loop_t *loop, const struct standing_options *options,
				 struct listener *listener);
// Only after it has settled with no plans.
void standing_destroy(struct standing *standing);

// Takes the list, which may be empty. A session whose plan is unchanged goes on undisturbed.
void standing_apply(struct standing *standing, struct standing_plan *plans);
// Has every flight recorder take a snapshot, within its rate limit. False if none is recording.
bool standing_save_all(struct standing *standing, const char *cause);
