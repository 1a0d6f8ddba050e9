#include "cli/ask.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "ipc/service_state.h"
#include "recorder/persistent/recorder_port.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	STATUS_TIMEOUT_S = 20,
	RECORDER_TIMEOUT_S = 600, // the recorder may be syncing a snapshot to a slow disk
};

static int explain(int result, const char *socket, struct failure *err)
{
	if (result == -ENOENT || result == -ECONNREFUSED) {
		failure_set(err, 0,
			    "no service is listening on %s; start one with `traceferry service`",
			    socket);
		return -ENOENT;
	}
	if (result == -EACCES)
		failure_set(err, 0,
			    "no permission to use %s; run as the service's user, as with sudo",
			    socket);
	return result;
}

int ask_service(const struct blocking_call *call, struct buffer *reply, struct failure *err)
{
	return explain(blocking_call_run(call, reply, err), call->socket.name, err);
}

int ask_service_state(struct buffer *state, struct failure *err)
{
	struct service_socket socket = service_socket_for_consumers();
	return explain(service_state_fetch(socket, state, err), socket.name, err);
}

int ask_registered_sources(struct strings *names, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer state = { 0 };
	int result = ask_service_state(&state, err);
	FOR_EACH_NUMBERED(source, span_of(&state), TRACING_SERVICE_STATE_DATA_SOURCES) {
		AUTO_FREE char *name = wire_get_string(
			wire_get_bytes(source->bytes,
				       TRACING_SERVICE_STATE_DATA_SOURCE_DS_DESCRIPTOR),
			DATA_SOURCE_DESCRIPTOR_NAME);
		strings_add(names, name);
	}
	strings_sort(names);
	return result;
}

static int ask_on(const char *suffix, const char *method, struct span arguments,
		  struct buffer *reply, struct failure *err)
{
	struct service_socket socket = service_socket_for_consumers();
	AUTO_FREE char *name = recorder_port_socket_name(socket.name, suffix);
	socket.name = name;
	const struct blocking_call call = { .socket = socket,
					    .port = RECORDER_PORT,
					    .method = method,
					    .arguments = arguments,
					    .timeout_s = text_equal(method, "Status")
								 ? STATUS_TIMEOUT_S
								 : RECORDER_TIMEOUT_S };
	// The recorder port has no name, and does not exist, if the service is on a network.
	int result = name ? ask_service(&call, reply, err) : -ENOENT;
	if (result == -ENOENT)
		failure_set(err, 0,
			    "no standing sessions are running; start them with `traceferry service "
			    "-c FILE`");
	return result;
}

int ask_recorder(const char *method, struct span arguments, struct buffer *reply,
		 struct failure *err)
{
	return ask_on(RECORDER_SOCKET_SUFFIX, method, arguments, reply, err);
}

int ask_status_socket(struct span arguments, struct buffer *reply, struct failure *err)
{
	return ask_on(STATUS_SOCKET_SUFFIX, "Status", arguments, reply, err);
}

static int activate(const char *producer, const char *name, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer greeting = { 0 };
	AUTO(buffer_deinit) struct buffer request = { 0 };
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_string(&greeting, INITIALIZE_CONNECTION_REQUEST_PRODUCER_NAME, producer);
	wire_string(&request, ACTIVATE_TRIGGERS_REQUEST_TRIGGER_NAMES, name);
	// The environment variable may list several sockets, all of which the service listens on.
	struct service_socket socket = service_socket_for_producers();
	AUTO_FREE char *first_name = xstrndup(socket.name, strcspn(socket.name, ","));
	socket.name = first_name;
	const struct blocking_call call = {
		.socket = socket,
		.port = "ProducerPort",
		.setup_method = "InitializeConnection",
		.setup_arguments = span_of(&greeting),
		.method = "ActivateTriggers",
		.arguments = span_of(&request),
		.timeout_s = STATUS_TIMEOUT_S,
	};
	int result = ask_service(&call, &reply, err);
	// Only our service replies with the number of waiting sessions. Upstream's has no such
	// field.
	FOR_EACH_NUMBERED(awaited, span_of(&reply), ACTIVATE_TRIGGERS_RESPONSE_AWAITED_COUNT)
		if (!awaited->value)
			log_warning("no session is waiting for the trigger \"%s\"", name);
	return result;
}

int ask_for_triggers(const char *producer, const struct strings *names, struct failure *err)
{
	int result = 0;
	for (size_t i = 0; i < names->count && result == 0; i++)
		result = activate(producer, names->items[i], err);
	return result;
}
