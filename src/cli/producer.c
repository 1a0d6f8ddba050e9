// traceferry producer
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cli.h"
#include "daemon/producer_process.h"
#include "ftrace/control/control.h"
#include "ftrace/control/recovery.h"
#include "ipc/address.h"
#include "producer/source_types.h"

enum {
	MAX_NAME = 255
};

// Undoes what killed processes of ours left in tracefs. With `reset`, also switches off all
// top-level tracing. False on a failure, which has been logged.
static bool clean_up_tracefs(const char *tracefs_path, bool reset)
{
	AUTO(tracefs_close) struct tracefs top;
	struct failure err;
	int result = tracefs_open(&top, tracefs_path, &err);
	if (result == 0) {
		result = recovery_run(&top, &err);
		if (reset) {
			if (result < 0)
				log_warning("%s", err.message);
			result = control_hard_reset(&top, &err);
		}
	}
	if (result < 0)
		log_error("cannot %s ftrace: %s", reset ? "reset" : "clean up", err.message);
	return result == 0;
}

static int check_relay(const struct relay_options *relay)
{
	const char *name = relay->machine_name;
	struct address address;
	struct failure err;
	if (name && !relay->address)
		return cli_usage_error(&producer_command, "--machine-name goes with --relay");
	if (name && (!*name || strlen(name) > MAX_NAME || text_equal(name, "host")))
		return cli_usage_error(&producer_command,
				       "a machine's name has from 1 to %d bytes, "
				       "and \"host\" is the service's own",
				       MAX_NAME);
	if (relay->address && address_is_local(relay->address))
		return cli_usage_error(&producer_command,
				       "--relay needs HOST:PORT or vsock://CID:PORT, not \"%s\"",
				       relay->address);
	// Only bad syntax is refused. A host that cannot be looked up yet may appear later.
	if (relay->address && address_parse(relay->address, &address, &err) == -EINVAL)
		return cli_usage_error(&producer_command, "%s", err.message);
	return STATUS_DONE;
}

static int run(int argc, char **argv)
{
	enum {
		BACKGROUND = OPTION_FIRST_OWN,
		RESET,
		CLEANUP,
		TRACEFS,
		PROBES,
		RELAY,
		MACHINE_NAME,
		SOURCE,
		NAME,
	};
	static const struct option table[] = {
		COMMON_OPTIONS,
		{ "background", no_argument, NULL, BACKGROUND },
		{ "reset-ftrace", no_argument, NULL, RESET },
		{ "cleanup-after-crash", no_argument, NULL, CLEANUP },
		{ "tracefs", required_argument, NULL, TRACEFS },
		{ "allow-probes", no_argument, NULL, PROBES },
		{ "relay", required_argument, NULL, RELAY },
		{ "machine-name", required_argument, NULL, MACHINE_NAME },
		{ "source", required_argument, NULL, SOURCE },
		{ "name", required_argument, NULL, NAME },
		{ 0 },
	};
	struct producer_process_options options = { 0 };
	AUTO(strings_deinit) struct strings sources = { 0 };
	bool reset = false, cleanup = false;
	for (int option;
	     (option = cli_next_option(&producer_command, argc, argv, "", table)) >= 0;) {
		switch (option) {
		case BACKGROUND:
			options.background = true;
			break;
		case RESET:
			reset = true;
			break;
		case CLEANUP:
			cleanup = true;
			break;
		case TRACEFS:
			options.source_settings.tracefs_path = optarg;
			break;
		case PROBES:
			options.source_settings.allows_probes = true;
			break;
		case RELAY:
			options.relay.address = optarg;
			break;
		case SOURCE:
			strings_add(&sources, optarg);
			break;
		case NAME:
			if (!*optarg || strlen(optarg) > MAX_NAME)
				return cli_usage_error(&producer_command,
						       "a producer's name has from 1 to %d bytes",
						       MAX_NAME);
			options.name = optarg;
			break;
		case MACHINE_NAME:
			options.relay.machine_name = optarg;
			break;
		default:
			break;
		}
	}
	if (optind < argc)
		return cli_usage_error(&producer_command, "unexpected \"%s\"", argv[optind]);

	int status = check_relay(&options.relay);
	if (status != STATUS_DONE)
		return status;

	AUTO_FREE const struct source_type **types = NULL;
	struct failure err;
	if (producer_choose_sources(&sources, &types, &err) < 0)
		return cli_usage_error(&producer_command, "%s", err.message);
	options.source_types = types;
	const char *tracefs_path = options.source_settings.tracefs_path;
	if (cleanup)
		return clean_up_tracefs(tracefs_path, reset) ? STATUS_DONE : STATUS_FAILED;
	// A reset that fails does not end the producer, since the other data sources still work.
	if (reset)
		clean_up_tracefs(tracefs_path, true);
	return producer_process_run(&options) ? STATUS_DONE : STATUS_FAILED;
}

const struct command producer_command = {
	.name = "producer",
	.alias = "traced_probes",
	.summary = "Offer kernel and process data to a Perfetto trace service",
	.help = "Usage: traceferry producer [OPTION]...\n"
		"Offer ftrace, process and system data to a Perfetto trace service, in place of\n"
		"traced_probes. Runs until SIGTERM or SIGINT, and reconnects by itself.\n"
		"\n"
		"  --background           detach once ready, print the pid, and log to syslog\n"
		"  --tracefs DIR          where tracefs is, if not under /sys/kernel\n"
		"  --allow-probes         let consumers define probes, which can read any memory\n"
		"  --reset-ftrace         first switch off all top-level tracing, whoever owns it\n"
		"  --cleanup-after-crash  undo what a killed traceferry left in tracefs, and exit\n"
		"  --source NAME          offer only this data source; may repeat, or be a glob\n"
		"  --name NAME            register as NAME, not as perfetto.traced_probes\n"
		"  --relay ADDRESS        record as a machine of its own into the service at\n"
		"                         HOST:PORT or vsock://CID:PORT; it is not authenticated\n"
		"  --machine-name NAME    that machine's name; the default is the host's\n"
		"\n"
		"Environment:\n"
		"  PERFETTO_PRODUCER_SOCK_NAME  PATH, @ABSTRACT, HOST:PORT or vsock://CID:PORT\n"
		"  TRACED_PROBES_NOTIFY_FD      gets \"1\" once the service knows the sources\n"
		"  TRACEFERRY_JOURNAL_DIR       where changes to tracefs are noted\n"
		"\n"
		"Example, as root:\n"
		"  traceferry service --background && traceferry producer --background\n"
		"  traceferry record --system -t 5s -o trace.pftrace\n",
	.run = run,
};
