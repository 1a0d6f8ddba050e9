// The service and the producer as child processes of `record` and `service -c`.
//
// Apart, none waits for another's disk or shared memory. They ignore signals, and end when their
// parent closes a socket to them or dies, so even after kill -9 the producer puts tracefs back.
#pragma once

#include <sys/types.h>
#include <uv.h>

#include "base/failure.h"
#include "base/log.h"
#include "daemon/sockets.h"

struct helper {
	pid_t pid;
	int lifeline;
	struct watch *watch;
	bool has_died; // as of on_death
};

// A zeroed struct has none running.
struct helpers {
	struct helper service, producer;
	void (*on_death)(void *context);
	void *context;
};

struct helper_options {
	const char *tracefs_path;
	bool allows_probes;
	struct service_settings service;
	enum log_level log_threshold;
	struct service_sockets *sockets; // for the service to listen on; may be NULL
	int *consumer_fd;		 // unless NULL, gets a connection to the consumer port
};

// Returns once the service knows the producer's data sources. Call it before making a loop.
int helpers_start(struct helpers *helpers, const struct helper_options *options,
		  struct failure *err);
// Calls back, once, if either of them dies.
void helpers_watch(struct helpers *helpers, uv_loop_t *loop, void (*on_death)(void *context),
		   void *context);
// Waits for both to tidy up. False if one had died, or failed. It may be repeated.
bool helpers_stop(struct helpers *helpers);
