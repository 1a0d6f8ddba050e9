// traceferry trigger
#include "base/cleanup.h"
#include "base/log.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	TIMEOUT_S = 10
};

static int activate(const char *name)
{
	AUTO(buffer_deinit) struct buffer greeting = { 0 };
	AUTO(buffer_deinit) struct buffer request = { 0 };
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_string(&greeting, INITIALIZE_CONNECTION_REQUEST_PRODUCER_NAME, "traceferry_trigger");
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
		.timeout_s = TIMEOUT_S,
	};
	struct failure err;
	if (ask_service(&call, &reply, &err) < 0)
		return cli_fail(&err);
	// Only our service replies with the number of waiting sessions. Upstream's has no such
	// field.
	FOR_EACH_NUMBERED(awaited, span_of(&reply), ACTIVATE_TRIGGERS_RESPONSE_AWAITED_COUNT)
		if (!awaited->value)
			log_warning("no session is waiting for the trigger \"%s\"", name);
	return STATUS_DONE;
}

static int run(int argc, char **argv)
{
	static const struct option table[] = { COMMON_OPTIONS, { 0 } };
	while (cli_next_option(&trigger_command, argc, argv, "", table) >= 0)
		continue;
	if (optind == argc)
		return cli_usage_error(&trigger_command, "name a trigger");
	int status = STATUS_DONE;
	for (int i = optind; i < argc && status == STATUS_DONE; i++)
		status = activate(argv[i]);
	return status;
}

const struct command trigger_command = {
	.name = "trigger",
	.summary = "Activate a named trigger of the running service",
	.help = "Usage: traceferry trigger NAME...\n"
		"Activate triggers of the running service, ours or upstream's. A flight recorder\n"
		"that lists the name saves a snapshot; a session with a trigger_config starts,\n"
		"stops or is cloned. It needs only the producer socket, so any user can run it.\n"
		"\n"
		"Example:\n"
		"  my-app || traceferry trigger app-crashed\n",
	.run = run,
};
