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
// A helper writes one byte to its control socket when it is ready, and one for each message of the
// parent's. A message is a uint64_t: a new limit for the service's buffers, or 0 for none.
#pragma once

#include <sys/types.h>
#include <uv.h>

#include "base/failure.h"
#include "base/log.h"
#include "daemon/sockets.h"

struct helper {
	const char *role;    // for messages
	pid_t pid;	     // 0 if the helper is not running
	unsigned unanswered; // how many of our messages it has yet to answer
	int control_fd;
	struct watch *watch;
	bool has_died; // set before on_death is called
};

// A zeroed struct has no helpers running.
struct helpers {
	struct helper service, producer;
	void (*on_death)(void *context);
	void *context;
	void (*on_answered)(void *context); // NULL unless a ping is under way
	void *pinger;			    // the context of on_answered
};

struct helper_options {
	const char *tracefs_path; // NULL to look in the usual places
	bool allows_probes;
	struct service_settings service;
	struct service_sockets *sockets; // for the service to listen on; may be NULL
	// Each that is not NULL receives a connection to the consumer port, which the caller
	// closes.
	int *consumer_fds[2];
};

// Forks both helpers, and returns once the service knows the producer's data sources. Call it
// before creating a loop, which a child must not inherit. After a failure, no helper is running.
int helpers_start(struct helpers *helpers, const struct helper_options *options,
		  struct failure *err);

// Calls on_death, at most once, if either helper dies.
void helpers_watch(struct helpers *helpers, uv_loop_t *loop, void (*on_death)(void *context),
		   void *context);

// These need helpers_watch. The first calls on_answered once both helpers have answered.
void helpers_ping(struct helpers *helpers, void (*on_answered)(void *context), void *context);
// A helper that has yet to answer the latest ping, or NULL.
const struct helper *helpers_find_silent(const struct helpers *helpers);
void helpers_set_buffer_limit(struct helpers *helpers, uint64_t bytes);

// Tells both helpers to end, and waits for them. False if one was killed or failed, which has been
// logged. The call may be repeated.
bool helpers_stop(struct helpers *helpers);
