// Drives a session as Perfetto's own client does: the config goes to the service as it is, and the
// trace into the file as it comes, with nothing added. It starts a session, attaches to one, or
// clones one.
#pragma once

#include <uv.h>

#include "output/output.h"

enum plain_result {
	PLAIN_DONE,
	PLAIN_REFUSED, // the service has reported an error
	PLAIN_NOT_ATTACHED,
	PLAIN_FAILED,
};

// All pointers are borrowed. Set one of the first three.
struct plain_options {
	struct span config;
	struct span clone_request; // a CloneSessionRequest
	const char *attach_key;
	const char *detach_key; // to leave the session running, once it is started or attached to
	// Open for a trace, or NULL if the session has a file already. It is committed once it has
	// data, or once the service has taken it over.
	struct output *output;

	void (*on_started)(void *context);			  // may be NULL
	void (*on_clone_trigger)(void *context, struct span hit); // may be NULL
	// The last call. Any failure has been logged. It may destroy the session.
	void (*on_done)(void *context, enum plain_result result);
	void *context;
};

struct plain_session;

// Connects to the service.
int plain_session_create(struct plain_session **out, uv_loop_t *loop,
			 const struct plain_options *options, struct failure *err);
void plain_session_destroy(struct plain_session *session); // accepts NULL

// Flushes and stops the session as soon as that is possible. A clone is finished all the same.
void plain_session_stop(struct plain_session *session);
