// traceferry watch
//
// This process records into a pipe, as `record -o -` would, and a child prints what comes out of
// it.
#include <signal.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "cli/record.h"
#include "inspect/live_view.h"

// The child ignores signals and ends when the pipe does, so that it shows the last events after
// Ctrl-C too.
static void run_view(const int pipe_fds[2], enum line_style style)
{
	close(pipe_fds[1]);
	signal(SIGINT, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
	bool is_done = live_view_run(pipe_fds[0], style);
	_exit(is_done ? STATUS_DONE : STATUS_FAILED);
}

static int watch(const struct record_arguments *arguments, enum line_style style)
{
	struct failure err;
	int pipe_fds[2];
	pid_t view = pipe2(pipe_fds, O_CLOEXEC) < 0 ? -1 : fork();
	if (view < 0) {
		failure_set(&err, errno, "cannot start a process");
		return cli_fail(&err);
	}
	if (view == 0)
		run_view(pipe_fds, style);
	dup2(pipe_fds[1], STDOUT_FILENO);
	close(pipe_fds[0]);
	close(pipe_fds[1]);
	int status = record_run(arguments);
	dup2(STDERR_FILENO, STDOUT_FILENO); // closes the pipe, which ends the child
	int view_status = 0;
	while (waitpid(view, &view_status, 0) < 0 && errno == EINTR)
		continue;
	return status == STATUS_DONE && view_status ? STATUS_FAILED : status;
}

static int run(int argc, char **argv)
{
	AUTO(record_arguments_deinit) struct record_arguments arguments = { 0 };
	struct oneshot_options *options = &arguments.options;
	if (record_read_arguments(&watch_command, argc, argv, &arguments) != STATUS_DONE)
		return STATUS_USAGE;
	if (options->path || options->compression.codec || arguments.request.stop_triggers.count)
		return cli_usage_error(
			&watch_command,
			"-o, -z and --stop-on are for `record`; `watch` writes no trace");
	enum line_style style = arguments.is_raw ? LINES_RAW : LINES_NAMED;
	if (options->prints_json)
		style = LINES_JSON;
	options->path = "-";
	options->is_live = true;
	return watch(&arguments, style);
}

const struct command watch_command = {
	.name = "watch",
	.summary = "Print events as they happen",
	.help = "Usage: traceferry watch [OPTION]... [-- COMMAND [ARGUMENT]...]\n"
		"Print events live and in the order of their times, as `traceferry dump` does,\n"
		"until the time is over, the command exits, or Ctrl-C. Lost events are a line of\n"
		"their own.\n"
		"\n"
		"  -e, --event EVENT       GROUP/NAME or NAME, with globs, or 'EVENT if FILTER';\n"
		"                          may repeat. By default, scheduling\n"
		"  -p, --probe DEFINITION  a probe, as for `traceferry probe`; may repeat\n"
		"  -x, -k, -m TARGET       the binary, kernel image or module of the next probes\n"
		"  -t, --time TIME         such as 500ms, 5s, 2m or 1h\n"
		"  --only-command          only the command and its children\n"
		"  --raw                   numbers, where the kernel has names for them\n"
		"  --json                  one JSON object to a line\n"
		"\n"
		"The other options of `traceferry record` hold too, but for -o, -z and --stop-on.\n"
		"\n"
		"Exit status: 0 done, whatever the command's own; 1 failed; 2 wrong usage.\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry watch -t 2s -e sched_process_exec -e signal_generate\n"
		"  traceferry watch --only-command -e 'raw_syscalls/*' -- ls /\n",
	.run = run,
};
