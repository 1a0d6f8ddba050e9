// The service and the producer as child processes of `record` and `service -c`.
//
// In separate processes, none of the three waits for another's disk or shared memory. A helper
// ignores the usual signals, and ends when its parent closes the control socket or dies. So the
// producer puts tracefs back even if the parent is killed with SIGKILL.
//
//                       +--------+
//          control ---- | parent | ---- control
//             |         +--------+         |
//             |              | consumer    |
//             |              | port        |
//      +-------------+       |      +------------+
//      | tf-producer |       +----- | tf-service | -- listening sockets
//      +-------------+              +------------+
//             +------- producer port ------+
//
// A helper writes one byte to its control socket when it is ready, and nothing after that.
#pragma once

#include <sys/types.h>
#include <uv.h>

#include "base/failure.h"
#include "base/log.h"
#include "daemon/sockets.h"

struct helper {
	pid_t pid; // 0 if the helper is not running
	int control_fd;
	struct watch *watch;
	bool has_died; // set before on_death is called
};

// A zeroed struct has no helpers running.
struct helpers {
	struct helper service, producer;
	void (*on_death)(void *context);
	void *context;
};

struct helper_options {
	const char *tracefs_path; // NULL to look in the usual places
	bool allows_probes;
	struct service_settings service;
	struct service_sockets *sockets; // for the service to listen on; may be NULL
	// Unless NULL, receives a connection to the consumer port, which the caller must close.
	int *consumer_fd;
};

// Forks both helpers, and returns once the service knows the producer's data sources. Call it
// before creating a loop, which a child must not inherit. After a failure, no helper is running.
int helpers_start(struct helpers *helpers, const struct helper_options *options,
		  struct failure *err);

// Calls on_death, at most once, if either helper dies.
void helpers_watch(struct helpers *helpers, uv_loop_t *loop, void (*on_death)(void *context),
		   void *context);

// Tells both helpers to end, and waits for them. False if one was killed or failed, which has been
// logged. The call may be repeated.
bool helpers_stop(struct helpers *helpers);
