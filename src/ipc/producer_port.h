// One connection of a producer to a trace service: the handshake, commands, and acknowledgements.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "data_source.pb-c.h"
#include "ipc/trace_writer.h"
#include "producer_port.pb-c.h"

struct producer_port;

// A start, a flush and a stop are for the handler to confirm, at once or later. Configs are
// borrowed.
struct producer_handler {
	void (*on_connected)(void *context); // register the data sources here
	void (*on_ready)(void *context);     // the service has handled those registrations
	// `id` names a data source instance. on_setup is also called before each on_start, since
	// Android 9's service sends no setup command, so it can come twice for one instance.
	void (*on_setup)(void *context, uint64_t id, const Pb__DataSourceConfig *config);
	void (*on_start)(void *context, uint64_t id);
	void (*on_stop)(void *context, uint64_t id);
	void (*on_flush)(void *context, const Pb__GetAsyncCommandResponse__Flush *command);
	void (*on_clear)(void *context, uint64_t id);
	// The last call. It may destroy the port; no other callback may.
	void (*on_closed)(void *context, const char *reason);
	void *context;
};

// Takes the connected socket. The name is borrowed, and must outlive the port.
int producer_port_create(struct producer_port **out, uv_loop_t *loop, int fd,
			 const char *producer_name, const struct producer_handler *handler,
			 struct failure *err);

// Blocks for up to a second to send what is still queued. All writers must have been destroyed.
void producer_port_destroy(struct producer_port *port); // accepts NULL

// Registers a data source. `ftrace_descriptor` is an FtraceDescriptor, or empty. A refusal is
// logged.
void producer_port_register(struct producer_port *port, const char *name, bool handles_clear,
			    struct span ftrace_descriptor);

// A start that has failed is confirmed too, since silence would only make the session wait.
void producer_port_confirm_start(struct producer_port *port, uint64_t id);
void producer_port_confirm_stop(struct producer_port *port, uint64_t id);
void producer_port_confirm_flush(struct producer_port *port, uint64_t request_id);
// True until the service has answered each such confirmation. By then it has made the clones that
// waited for them.
bool producer_port_awaits_clone(const struct producer_port *port);
// Gives the service a copy of a data source's Checkpoint. False if it keeps none, as upstream's.
bool producer_port_report(struct producer_port *port, uint64_t id, struct span checkpoint);

// Activates a trigger, for a kernel event that this session has asked us to watch. With
// `is_for_it_alone`, our service leaves out the other sessions that list the name. `cause` is a
// TriggerCause.
void producer_port_trigger(struct producer_port *port, const char *name, uint64_t session_id,
			   bool is_for_it_alone, struct span cause);
// Call this only from on_setup, when the shared memory is known to exist. The caller owns the
// writer.
struct trace_writer *producer_port_open_writer(struct producer_port *port,
					       const Pb__DataSourceConfig *config);
