// The producer: keeps a connection to a trace service, and runs the data sources that the service
// asks for. Nothing here fails: a connection that cannot be made is logged and tried again.
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "ipc/relay.h"
#include "producer/source_settings.h"

struct source_type;

struct producer_options {
	const struct source_type *const *source_types; // ends with NULL; see source_types.h
	struct source_settings source_settings;
	const char *name; // NULL for that of upstream's producer

	// A connected socket to take over, or NULL to find the service by its socket's name. With
	// such a socket, a lost connection is not made again.
	const int *connected_fd;
	struct relay_options relay; // with an address, the service is on another machine

	// Called once, the first time that a service has registered all data sources. May be NULL.
	void (*on_ready)(void *context);
	// Called once, the first time that the producer has to wait for a service. May be NULL.
	void (*on_waiting)(void *context);
	void *context;
};

struct producer;

// Connects once the loop runs. The options are copied, and what they point to is borrowed.
struct producer *producer_create(uv_loop_t *loop, const struct producer_options *options);

// Stops every data source, which passes on what it has recorded and puts the kernel's settings
// back as they were. This runs the loop until that is done, so the loop must have been left.
void producer_destroy(struct producer *producer);
