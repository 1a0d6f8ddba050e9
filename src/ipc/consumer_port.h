// One connection of a consumer to a trace service, ours or upstream's. It holds one session at
// most.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "base/failure.h"
#include "base/span.h"

struct consumer_port;

// Set on_bound, on_closed, and those for the calls that you make. Spans and texts are borrowed.
// Only on_closed may destroy the port.
struct consumer_handler {
	void (*on_bound)(void *context); // calls can be made from now on
	void (*on_closed)(void *context, const char *reason);

	void (*on_started)(void *context);			  // all data sources have started
	void (*on_clone_trigger)(void *context, struct span hit); // a CloneTriggerHit; may be NULL
	void (*on_ended)(void *context, const char *error); // the error is NULL if there was none
	void (*on_flushed)(void *context, bool in_time);
	void (*on_packet)(void *context, struct span packet);
	void (*on_read)(void *context, bool success); // after the last packet
	void (*on_more_data)(void *context);	      // may be NULL
	void (*on_stats)(void *context, struct span trace_stats);
	// The error is NULL for success. `reply` is the CloneSessionResponse.
	void (*on_cloned)(void *context, const char *error, struct span reply);
	void (*on_detached)(void *context, bool success);
	void (*on_attached)(void *context, bool success);
	void *context;
};

// Takes the connected socket.
int consumer_port_create(struct consumer_port **out, uv_loop_t *loop, int fd,
			 const struct consumer_handler *handler, struct failure *err);
void consumer_port_destroy(struct consumer_port *port); // accepts NULL
// While it is held, calls go out but few replies come in. That slows a read to the pace of a disk.
void consumer_port_hold(struct consumer_port *port, bool is_held);

// Each call returns at once. If the service lacks the method, the connection ends with on_closed.

// Leads to on_started, any number of on_clone_trigger, and on_ended. `fd` is borrowed: the file of
// a session with write_into_file, or -1.
void consumer_port_enable(struct consumer_port *port, struct span trace_config, int fd);
enum flush_kind {
	FLUSH_PLAIN,
	// These two are for our own service and producer.
	FLUSH_AFTER_CLEARING,  // the sources clear their incremental state first
	FLUSH_THEN_ANNOUNCING, // afterwards, each commits its next packet at once
};
// Leads to on_flushed.
void consumer_port_flush(struct consumer_port *port, enum flush_kind kind);
// For our own service, and a config that differs only in its triggers and its clear period.
void consumer_port_change_triggers(struct consumer_port *port, struct span trace_config);
void consumer_port_disable(struct consumer_port *port);
// Only our own service heeds these. A zeroed struct is a plain read.
struct read_options {
	uint32_t keep_percent;	 // for a held clone; see service/held_clone.h
	bool applies_filter;	 // the caller applies the trace_filter
	uint64_t announce_bytes; // on_more_data follows once that much more has been committed
};
// Leads to on_packet for each packet, and on_read.
void consumer_port_read(struct consumer_port *port, struct read_options options);
void consumer_port_get_stats(struct consumer_port *port);
void consumer_port_clone(struct consumer_port *port, struct span clone_session_request, int fd);
// These lead to on_detached and on_attached. After a successful attach, on_ended follows as usual.
void consumer_port_detach(struct consumer_port *port, const char *key);
void consumer_port_attach(struct consumer_port *port, const char *key);
