// traceferry record
#include "cli/record.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/units.h"
#include "daemon/daemon.h"
#include "daemon/oneshot_process.h"
#include "ipc/service_socket.h"
#include "recorder/oneshot/oneshot.h"
#include "recorder/unread_events.h"

enum {
	DEFAULT_PROFILE_HZ = 499 // which no periodic work is likely to keep in step with
};

// The events are saved beside the trace, unless the trace goes to something other than a file.
static int save_unread_events(const struct record_request *request,
			      const struct oneshot_options *options, struct failure *err)
{
	AUTO(tracefs_close) struct tracefs top;
	if (tracefs_open(&top, request->tracefs_path, err) < 0) // then nothing can be saved
		return 0;
	struct stat status;
	bool is_file = !text_equal(options->path, "-") &&
		       (lstat(options->path, &status) < 0 || S_ISREG(status.st_mode));
	AUTO_FREE char *prefix = is_file ? xasprintf("%s.unread-", options->path) : NULL;
	return unread_events_save(&top, options->config,
				  &(struct unread_destination){ .prefix = prefix }, err);
}

// Returns a socket to the running service, or else to a service and a producer that it starts as
// helper processes. A negative result is an errno. With --stop-on, *clone_fd gets a second socket,
// on which the session is cloned.
static int connect_to_service(const struct record_request *request, struct helpers *helpers,
			      int *clone_fd, struct failure *err)
{
	bool clones = request->stop_triggers.count;
	if (request->uses_system) {
		struct service_socket socket = service_socket_for_consumers();
		if (clones && (*clone_fd = service_socket_connect(socket, err)) < 0)
			return *clone_fd;
		return service_socket_connect(socket, err);
	}
	int fd = -1;
	const struct helper_options options = {
		.tracefs_path = request->tracefs_path,
		.service.max_buffer_bytes = default_buffer_limit(),
		.allows_probes = true,
		.consumer_fds = { &fd, clones ? clone_fd : NULL },
	};
	int result = helpers_start(helpers, &options, err);
	return result < 0 ? result : fd;
}

int record_run(const struct record_arguments *arguments)
{
	const struct record_request *request = &arguments->request;
	struct oneshot_options options = arguments->options;
	char **command = request->timeline.command;
	AUTO(workload_deinit) struct workload workload = { 0 };
	struct failure err;
	if (*command &&
	    workload_prepare(&workload, command, text_equal(options.path, "-"), &err) < 0)
		return cli_fail(&err);
	AUTO(trace_config_deinit) struct trace_config config = { 0 };
	options.workload = &workload;
	options.config = &config;
	int status = record_config_make(request, &config, &options);
	if (status != STATUS_DONE)
		return status;
	AUTO(output_deinit) struct output output;
	options.output = &output;
	const struct trace_encoding encoding = { options.compression, config.filter };
	if (daemon_open_trace(&output, options.path, &encoding, &err) < 0 ||
	    save_unread_events(request, &options, &err) < 0)
		return cli_fail(&err);

	struct helpers helpers = { 0 };
	int fd = connect_to_service(request, &helpers, &options.clone_fd, &err);
	if (fd < 0)
		return cli_fail(&err);
	return oneshot_process_run(fd, &helpers, &options) ? STATUS_DONE : STATUS_FAILED;
}

void record_arguments_deinit(struct record_arguments *arguments)
{
	struct record_request *request = &arguments->request;
	strings_deinit(&request->events);
	strings_deinit(&request->stack_events);
	strings_deinit(&request->stop_triggers);
	timeline_request_deinit(&request->timeline);
}

int record_read_arguments(const struct command *command, int argc, char **argv,
			  struct record_arguments *arguments)
{
	enum {
		ONLY_COMMAND = OPTION_FIRST_OWN,
		SYSTEM,
		LIBRARIES,
		PLOT,
		SLICE,
		LOAD,
		PROFILE,
		STACKS,
		OFF_CPU,
		LOGS,
		STACK_KB,
		STOP_ON,
		KEEP,
		JSON,
		RAW,
		TRACEFS
	};
	static const struct option table[] = {
		COMMON_OPTIONS,
		{ "output", required_argument, NULL, 'o' },
		{ "time", required_argument, NULL, 't' },
		{ "event", required_argument, NULL, 'e' },
		TARGET_OPTIONS,
		{ "probe", required_argument, NULL, 'p' },
		{ "load-probes", required_argument, NULL, LOAD },
		{ "plot", required_argument, NULL, PLOT },
		{ "slice", required_argument, NULL, SLICE },
		{ "libraries", no_argument, NULL, LIBRARIES },
		{ "profile", optional_argument, NULL, PROFILE },
		{ "stacks", required_argument, NULL, STACKS },
		{ "off-cpu", no_argument, NULL, OFF_CPU },
		{ "stack-kb", required_argument, NULL, STACK_KB },
		{ "logs", no_argument, NULL, LOGS },
		{ "stop-on", required_argument, NULL, STOP_ON },
		{ "keep", required_argument, NULL, KEEP },
		{ "config", required_argument, NULL, 'c' },
		{ "kernel-buffer-kb", required_argument, NULL, 'b' },
		{ "compress", optional_argument, NULL, 'z' },
		{ "only-command", no_argument, NULL, ONLY_COMMAND },
		{ "json", no_argument, NULL, JSON },
		{ "raw", no_argument, NULL, RAW },
		{ "system", no_argument, NULL, SYSTEM },
		{ "tracefs", required_argument, NULL, TRACEFS },
		{ 0 },
	};
	struct record_request *request = &arguments->request;
	struct oneshot_options *options = &arguments->options;
	options->clone_fd = -1;
	request->timeline.command = argv + argc; // none so far
	for (int option; (option = cli_next_option(command, argc, argv,
						   "+o:t:e:c:b:zp:" TARGET_LETTERS, table)) >= 0;) {
		switch (option) {
		case 'o':
			options->path = optarg;
			break;
		case STOP_ON:
			strings_add(&request->stop_triggers, optarg);
			break;
		case 't':
		case KEEP:
			if (!units_parse_time(optarg, option == KEEP ? &options->keep_ms
								     : &options->duration_ms))
				return cli_usage_error(
					command, "\"%s\" is no time, such as 500ms, 5s, 2m or 1h",
					optarg);
			break;
		case 'e':
			strings_add(&request->events, optarg);
			break;
		case 'p':
		case LOAD:
			probe_requests_add(&request->timeline.probes, optarg, option == LOAD);
			break;
		case PLOT:
			strings_add(&request->timeline.plots, optarg);
			break;
		case SLICE:
			strings_add(&request->timeline.slices, optarg);
			break;
		case LIBRARIES:
			request->timeline.with_libraries = true;
			break;
		case PROFILE:
			request->profile_hz =
				optarg ? cli_number(command, "--profile") : DEFAULT_PROFILE_HZ;
			break;
		case STACKS:
			strings_add(&request->stack_events, optarg);
			break;
		case LOGS:
			request->wants_logs = true;
			break;
		case OFF_CPU:
			request->off_cpu = true;
			break;
		case STACK_KB:
			request->stack_kb = cli_number(command, "--stack-kb");
			break;
		case 'c':
			if (request->config_path)
				return cli_usage_error(command, "one recording takes one -c");
			request->config_path = optarg;
			break;
		case 'b':
			request->kernel_buffer_kb = cli_number(command, "--kernel-buffer-kb");
			break;
		case 'z':
			if (optarg && !text_equal(optarg, "zstd") && !text_equal(optarg, "deflate"))
				return cli_usage_error(command, "--compress takes deflate or zstd");
			options->compression.codec =
				optarg && *optarg == 'z' ? CODEC_ZSTD : CODEC_DEFLATE;
			break;
		case ONLY_COMMAND:
			request->only_command = true;
			break;
		case JSON:
			options->prints_json = true;
			break;
		case RAW:
			arguments->is_raw = true;
			break;
		case SYSTEM:
			request->uses_system = true;
			break;
		case TRACEFS:
			request->tracefs_path = optarg;
			break;
		default: // TARGET_OPTIONS
			probe_requests_set_target(&request->timeline.probes, option, optarg);
			if (option == 'x' && request->timeline.probes.current.binary)
				strings_add(&request->timeline.binaries, optarg);
			break;
		}
	}
	probe_requests_finish(&request->timeline.probes);
	if (optind < argc && text_equal(argv[optind - 1], "--profile"))
		return cli_usage_error(command,
				       "unexpected \"%s\"; a rate is written as --profile=HZ, and "
				       "a command goes after --",
				       argv[optind]);
	// An unquoted glob, or a second event without its -e, must not be run as a command.
	if (optind < argc && !text_equal(argv[optind - 1], "--"))
		return cli_usage_error(
			command,
			"unexpected \"%s\"; an event needs its own -e, and a command goes after --",
			argv[optind]);
	if (request->only_command && optind == argc)
		return cli_usage_error(command, "--only-command needs a command after --");
	if (request->stack_kb && !record_request_has_stacks(request))
		return cli_usage_error(command,
				       "--stack-kb needs --profile, --stacks or --off-cpu");
	if (options->keep_ms && !request->stop_triggers.count)
		return cli_usage_error(command, "--keep needs --stop-on");
	struct failure missing;
	if (compression_prepare(options->compression, &missing) < 0)
		return cli_usage_error(command, "%s", missing.message);
	request->timeline.command = argv + optind;
	return STATUS_DONE;
}

static int run(int argc, char **argv)
{
	AUTO(record_arguments_deinit) struct record_arguments arguments = { 0 };
	if (record_read_arguments(&record_command, argc, argv, &arguments) != STATUS_DONE)
		return STATUS_USAGE;
	if (arguments.is_raw)
		return cli_usage_error(&record_command, "--raw is for `watch` and `dump`");
	if (!arguments.options.path)
		return cli_usage_error(&record_command, "name the output with -o FILE");
	return record_run(&arguments);
}

const struct command record_command = {
	.name = "record",
	.summary = "Record a trace, with nothing else running",
	.help = "Usage: traceferry record -o FILE [OPTION]... [-- COMMAND [ARGUMENT]...]\n"
		"Record a trace for https://ui.perfetto.dev, until the time is over, the command\n"
		"exits, or Ctrl-C. Without -e or -c it has scheduling, CPU frequency, idle states\n"
		"and process names. The command's markers of traceferry.h are found by\n"
		"themselves.\n"
		"\n"
		"  -o, --output FILE         where to write; - is standard output\n"
		"  -t, --time TIME           such as 500ms, 5s, 2m or 1h\n"
		"  -e, --event EVENT         GROUP/NAME, GROUP:NAME or NAME, with globs; may\n"
		"                            repeat. 'EVENT if FILTER' has the kernel filter it\n"
		"  -p, --probe DEFINITION    a probe, as for `traceferry probe`; may repeat. An\n"
		"                            entry with its return is a slice\n"
		"  -x, -k, -m TARGET         the binary, kernel image or module of the next\n"
		"                            probes. A binary's markers of traceferry.h are\n"
		"                            recorded too\n"
		"  --load-probes FILE        probes from `traceferry probe --save`\n"
		"  --plot EVENT.FIELD        a counter of a probe's argument or an event's field\n"
		"  --slice BEGIN,END[,KEY]   slices from one marker or event to another\n"
		"  --libraries               library loads, and the calls that cause them\n"
		"  --profile[=HZ]            sample each CPU's stack, by default at 499 Hz\n"
		"  --stacks EVENT            a stack at each such event or probe; may repeat, and\n"
		"                            have a filter. page-faults is an event too\n"
		"  --off-cpu                 the stacks at which threads block, with their waits\n"
		"  --stack-kb N              how much of a stack is unwound; 32 by default\n"
		"  --logs                    the journal, or Android's log\n"
		"  --stop-on TRIGGER         end at an event, or at crash, pressure,\n"
		"                            'slow_call {...}' or 'slow_wakeup {...}'; may repeat\n"
		"  --keep TIME               how much to keep before it; by default all that fits\n"
		"  -c, --config FILE         a TraceConfig, text or binary; - is standard input\n"
		"  --only-command            record only the command and its children\n"
		"  --system                  use the running service, ours or upstream's\n"
		"  -b, --kernel-buffer-kb N  the size of each CPU's buffer in the kernel\n"
		"  -z, --compress[=zstd]     compress the trace, by default with deflate\n"
		"  --json                    also print the summary as one JSON object\n"
		"  --tracefs DIR             where tracefs is, if not under /sys/kernel\n"
		"\n"
		"Exit status: 0 recorded, whatever the command's own; 1 failed; 2 wrong usage or\n"
		"an invalid config.\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry record -t 5s -o system.pftrace\n"
		"  traceferry record -t 1s -e 'irq/*' -e 'sched_switch if prev_pid > 1' -o "
		"irq.pftrace\n"
		"  traceferry record --only-command -e 'raw_syscalls/*' -o ls.pftrace -- ls /\n"
		"  traceferry record -t 1s -p 'vfs_read%return size=$arg3:u64 $retval:s64' -o "
		"read.pftrace\n",
	.run = run,
};
