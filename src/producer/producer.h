// The producer: keeps a connection to a trace service, and runs the data sources that it asks for.
#pragma once

#include <uv.h>

struct producer_options {
	const char *tracefs_path; // NULL to look in the usual places
	const char *socket_name;  // NULL for the environment's, or the default
	// Called once, when a service has first seen all the data sources. May be NULL.
	void (*on_ready)(void *context);
	void *context;
};

struct producer;

// The options' strings are borrowed.
struct producer *producer_create(uv_loop_t *loop, const struct producer_options *options);

// Ends every session: passes on what it has recorded, and puts tracefs back as it was.
void producer_destroy(struct producer *producer);
