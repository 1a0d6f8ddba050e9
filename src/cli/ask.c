#include "cli/ask.h"

#include "base/cleanup.h"
#include "ipc/service_state.h"
#include "recorder/persistent/recorder_port.h"
#include "trace_numbers.h"
#include "wire/reader.h"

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
