// Perfetto's relay protocol, from the side of a machine that records into another machine's
// service. Each connection begins with this machine's identity. One of them, to the RelayPort, also
// sends the system info and keeps the two machines' clocks in step.
#pragma once

#include <uv.h>

#include "base/failure.h"

struct relay_options {
	const char *address;	  // of the service
	const char *machine_name; // NULL for $PERFETTO_MACHINE_NAME, or else the host name
};

// Connects and sends this machine's identity. Returns the socket, or a negative errno.
int relay_connect(const struct relay_options *options, struct failure *err);

struct relay;

struct relay_handler {
	void (*on_synced)(void *context); // called once, when the service can convert our times
	// The last call. It may destroy the relay; no other callback may.
	void (*on_closed)(void *context, const char *reason);
	void *context;
};

// Opens the connection that keeps the service informed of our clocks.
int relay_create(struct relay **out, uv_loop_t *loop, const struct relay_options *options,
		 struct relay_handler handler, struct failure *err);
void relay_destroy(struct relay *relay); // accepts NULL
