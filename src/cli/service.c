// traceferry service
#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/users.h"
#include "cli/cli.h"
#include "config/trace_config.h"
#include "daemon/capabilities.h"
#include "daemon/daemon.h"
#include "daemon/standing_process.h"
#include "ipc/address.h"

static int run_alone(const struct service_options *options)
{
	AUTO(service_sockets_close) struct service_sockets sockets;
	struct failure err;
	uv_loop_t loop;
	if (service_sockets_open(&sockets, &options->permissions, &err) < 0 ||
	    (options->background && daemon_detach(&err) < 0) || loop_init(&loop, &err) < 0)
		return cli_fail(&err);
	capabilities_keep_for_files();
	daemon_hold_signals();
	struct service *service = service_create(&loop, &options->settings);
	service_sockets_hand_over(&sockets, service);
	log_info("the service is listening");
	daemon_notify(SERVICE_NOTIFY_VARIABLE);
	daemon_run(&loop, &(struct daemon_actions){ 0 });
	service_destroy(service);
	loop_finish(&loop);
	return STATUS_DONE;
}

static int trust_user(struct numbers *users, struct failure *err)
{
	return user_parse(optarg, APPEND(users->items, users->count), err);
}

static void options_deinit(struct service_options *options)
{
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
		options.background |= option == BACKGROUND;
		options.allows_probes |= option == PROBES;
		if (option == 'c')
			options.config_path = optarg;
		if (option == TRACEFS)
			options.tracefs_path = optarg;
		if (option == MAX_BUFFER)
			options.settings.max_buffer_bytes =
				(uint64_t)cli_number(&service_command, "--max-buffer-kb") * 1024;
		if (option == PERMISSIONS &&
		    socket_permissions_parse(optarg, &options.permissions, &err) < 0)
			return cli_usage_error(&service_command, "%s", err.message);
		if (option == TRUST_USER && trust_user(&options.settings.trusted_users, &err) < 0)
			return cli_usage_error(&service_command, "--trust-user: %s", err.message);
		if (option == RELAY)
			return cli_usage_error(
				&service_command,
				"this service takes no relayed machines; upstream's traced does");
	}
	if (optind < argc)
		return cli_usage_error(&service_command, "unexpected \"%s\"", argv[optind]);
	if (options.config_path && text_equal(options.config_path, "-"))
		return cli_usage_error(&service_command,
				       "the config must be a file, so that it can be read again");
	if ((options.tracefs_path || options.allows_probes) && !options.config_path)
		return cli_usage_error(
			&service_command,
			"--tracefs and --allow-probes are for the producer that comes with -c");
	return options.config_path ? service_run_standing(&options) : run_alone(&options);
}

const struct command service_command = {
	.name = "service",
	.alias = "traced",
	.summary = "Run the trace service, and with a config record all the time",
	.help = "Usage: traceferry service [-c CONFIG] [OPTION]...\n"
		"Run a Perfetto trace service, in place of traced, until SIGTERM or SIGINT. With "
		"a\n"
		"config it also runs the producer and the config's standing sessions; then SIGHUP\n"
		"reloads the config, and SIGUSR1 saves a snapshot of each flight recorder.\n"
		"\n"
		"  -c, --config FILE   standing sessions, in text format\n"
		"  --background        detach once ready, print the pid, and log to syslog\n"
		"  --max-buffer-kb N   for all sessions together; the default is half of the "
		"memory\n"
		"  --set-socket-permissions PRODUCER_GROUP:MODE:CONSUMER_GROUP:MODE\n"
		"                      by default anyone may produce, and only this user consume\n"
		"  --trust-user USER   take kernel data from this user's producers too; may "
		"repeat\n"
		"  --allow-probes      let the config and any consumer define probes\n"
		"  --tracefs DIR       where tracefs is, if not under /sys/kernel\n"
		"\n"
		"Environment:\n"
		"  PERFETTO_PRODUCER_SOCK_NAME  where producers connect; may be a list with "
		"commas\n"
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
