// The producer: keeps a connection to a trace service, and runs the data sources that it asks for.
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "base/string_list.h"
#include "ipc/relay.h"

struct producer_options {
	const char *tracefs_path; // NULL to look in the usual places
	// A socket to take over, in place of connecting and reconnecting by name. May be NULL.
	const int *connected_fd;
	struct relay_options relay; // with an address, the service is on another machine
	bool allows_probes;	    // that consumers define
	// Called once, when a service has first seen all the data sources. May be NULL.
	void (*on_ready)(void *context);
	// Called once, when it first finds no service that it can use. May be NULL.
	void (*on_waiting)(void *context);
	void *context;
};

struct producer;

// What the options point to is borrowed.
struct producer *producer_create(uv_loop_t *loop, const struct producer_options *options);

// Ends every session: passes on what it has recorded, and puts tracefs back as it was.
void producer_destroy(struct producer *producer);

// Adds the names of the data sources that it offers.
void producer_list_sources(struct strings *names);
