// traceferry service
#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "base/users.h"
#include "cli/cli.h"
#include "config/trace_config.h"
#include "daemon/service_process.h"
#include "daemon/standing_config.h"
#include "daemon/standing_process.h"

static int run_with_config(const struct service_options *options)
{
	// A config that records no kernel events can do without tracefs.
	AUTO(tracefs_close) struct tracefs top;
	struct failure tracefs_err;
	const struct tracefs *fs = NULL;
	if (cli_open_tracefs(&top, options->tracefs_path, true, &tracefs_err) == 0)
		fs = &top;

	AUTO(plan_set_deinit) struct plan_set config = { 0 };
	struct failure err;
	int result = standing_config_load(options, fs, NULL, &config, &err);
	if (result == -EINVAL)
		return cli_refuse(&err);
	// If a folder fails too, the likely cause is that the user is not root, as tracefs_err
	// says.
	if (!fs && (result < 0 || standing_config_needs_tracefs(&config)))
		return cli_fail(&tracefs_err);
	if (result < 0)
		return cli_fail(&err);
	return standing_process_run(options, fs, &config) ? STATUS_DONE : STATUS_FAILED;
}

static int add_trusted_user(struct numbers *users, const char *name, struct failure *err)
{
	return user_parse(name, APPEND(users->items, users->count), err);
}

static void options_deinit(struct service_options *options)
{
	strings_deinit(&options->config_paths);
	numbers_deinit(&options->settings.trusted_users);
}

static int run(int argc, char **argv)
{
	enum {
		BACKGROUND = OPTION_FIRST_OWN,
		PERMISSIONS,
		MAX_BUFFER,
		TRUST_USER,
		TRACEFS,
		PROBES,
		RELAY
	};
	static const struct option table[] = {
		COMMON_OPTIONS,
		{ "config", required_argument, NULL, 'c' },
		{ "background", no_argument, NULL, BACKGROUND },
		{ "set-socket-permissions", required_argument, NULL, PERMISSIONS },
		{ "max-buffer-kb", required_argument, NULL, MAX_BUFFER },
		{ "trust-user", required_argument, NULL, TRUST_USER },
		{ "tracefs", required_argument, NULL, TRACEFS },
		{ "enable-relay-endpoint", no_argument, NULL, RELAY },
		{ "enable-relay-endpoint-on", required_argument, NULL, RELAY },
		{ "allow-probes", no_argument, NULL, PROBES },
		{ 0 },
	};
	AUTO(options_deinit)
	struct service_options options = { .permissions = DEFAULT_PERMISSIONS,
					   .settings.max_buffer_bytes = default_buffer_limit() };
	struct failure err;
	for (int option;
	     (option = cli_next_option(&service_command, argc, argv, "c:", table)) >= 0;) {
		switch (option) {
		case 'c':
			strings_add(&options.config_paths, optarg);
			break;
		case BACKGROUND:
			options.background = true;
			break;
		case PERMISSIONS:
			if (socket_permissions_parse(optarg, &options.permissions, &err) < 0)
				return cli_usage_error(&service_command, "%s", err.message);
			break;
		case MAX_BUFFER:
			options.settings.max_buffer_bytes =
				(uint64_t)cli_number(&service_command, "--max-buffer-kb") * 1024;
			options.is_limit_given = true;
			break;
		case TRUST_USER:
			if (add_trusted_user(&options.settings.trusted_users, optarg, &err) < 0)
				return cli_usage_error(&service_command, "--trust-user: %s",
						       err.message);
			break;
		case TRACEFS:
			options.tracefs_path = optarg;
			break;
		case PROBES:
			options.allows_probes = true;
			break;
		case RELAY:
			return cli_usage_error(
				&service_command,
				"this service takes no relayed machines; upstream's traced does");
		default:
			break;
		}
	}
	if (optind < argc)
		return cli_usage_error(&service_command, "unexpected \"%s\"", argv[optind]);
	if (strings_contain(&options.config_paths, "-"))
		return cli_usage_error(&service_command,
				       "the config must be a file, so that it can be read again");
	if ((options.tracefs_path || options.allows_probes) && !options.config_paths.count)
		return cli_usage_error(
			&service_command,
			"--tracefs and --allow-probes are for the producer that comes with -c");
	if (options.config_paths.count)
		return run_with_config(&options);
	return service_process_run(&options) ? STATUS_DONE : STATUS_FAILED;
}

const struct command service_command = {
	.name = "service",
	.alias = "traced",
	.summary = "Run the trace service, and with a config record all the time",
	.help = "Usage: traceferry service [-c CONFIG]... [OPTION]...\n"
		"Run a Perfetto trace service, in place of traced, until SIGTERM or SIGINT. With\n"
		"a config it also runs the producer and the config's standing sessions; then\n"
		"SIGHUP reloads the config, and SIGUSR1 saves a snapshot of each flight recorder.\n"
		"\n"
		"  -c, --config PATH   standing sessions, in text format: a file, or a folder of\n"
		"                      *.cfg files; may repeat\n"
		"  --background        detach once ready, print the pid, and log to syslog\n"
		"  --max-buffer-kb N   for all sessions together; by default half of the memory\n"
		"  --set-socket-permissions PRODUCER_GROUP:MODE:CONSUMER_GROUP:MODE\n"
		"                      by default anyone may produce, and only this user consume\n"
		"  --trust-user USER   take kernel data from its producers too; may repeat\n"
		"  --allow-probes      let the config and any consumer define probes\n"
		"  --tracefs DIR       where tracefs is, if not under /sys/kernel\n"
		"\n"
		"Environment:\n"
		"  PERFETTO_PRODUCER_SOCK_NAME  where producers connect; commas make a list\n"
		"  PERFETTO_CONSUMER_SOCK_NAME  where consumers connect\n"
		"  TRACED_NOTIFY_FD             gets \"1\" once it listens and the sessions run\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry service --background && traceferry producer --background\n"
		"\n"
		"  echo 'session { name: \"crash\" flight_recorder { seconds: 30\n"
		"        kernel_event: \"oom/mark_victim\" } }' >/etc/traceferry.cfg\n"
		"  traceferry service -c /etc/traceferry.cfg\n",
	.run = run,
};
