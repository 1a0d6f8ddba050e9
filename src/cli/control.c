// traceferry reload, start, stop and rotate
#include "base/cleanup.h"
#include "base/log.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

static int control(const struct command *command, const char *method, int argc, char **argv)
{
	static const struct option table[] = { COMMON_OPTIONS, { 0 } };
	while (cli_next_option(command, argc, argv, "", table) >= 0)
		continue;
	bool takes_name = command != &reload_command;
	if (argc - optind != takes_name)
		return cli_usage_error(command,
				       takes_name ? "name one session" : "it takes no arguments");

	AUTO(buffer_deinit) struct buffer request = { 0 };
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_string(&request, CONTROL_REQUEST_NAME, takes_name ? argv[optind] : "");
	struct failure err;
	if (ask_recorder(method, span_of(&request), &reply, &err) < 0)
		return cli_fail(&err);
	int status = STATUS_DONE;
	FOR_EACH_FIELD(field, span_of(&reply)) {
		AUTO_FREE char *line = span_to_text(field->bytes);
		if (field->number == CONTROL_RESPONSE_RESULT)
			cli_print("%s", line);
		if (field->number == CONTROL_RESPONSE_ERROR) {
			log_error("%s", line);
			status = STATUS_FAILED;
		}
	}
	return wire_get_uint(span_of(&reply), CONTROL_RESPONSE_IS_INVALID) ? STATUS_USAGE : status;
}

static int run_reload(int argc, char **argv)
{
	return control(&reload_command, "Reload", argc, argv);
}

static int run_start(int argc, char **argv)
{
	return control(&start_command, "Start", argc, argv);
}

static int run_stop(int argc, char **argv)
{
	return control(&stop_command, "Stop", argc, argv);
}

static int run_rotate(int argc, char **argv)
{
	return control(&rotate_command, "Rotate", argc, argv);
}

const struct command reload_command = {
	.name = "reload",
	.summary = "Have the service read its config again, and say what came of it",
	.help = "Usage: traceferry reload\n"
		"Have `traceferry service -c` read its config again, and print what has become of\n"
		"each session. One that records the same as before keeps its buffers.\n"
		"\n"
		"Exit status: 0 all is in force; 1 a part is not; 2 the main file is invalid.\n"
		"\n"
		"Example, as root:\n"
		"  traceferry reload\n",
	.run = run_reload,
};

const struct command start_command = {
	.name = "start",
	.summary = "Start a standing session that is stopped",
	.help = "Usage: traceferry start NAME\n"
		"Start a session that has `autostart: false`, or was stopped, and wait until it\n"
		"records. That holds through reloads, until the service ends.\n"
		"\n"
		"Example, as root:\n"
		"  traceferry start crash\n",
	.run = run_start,
};

const struct command stop_command = {
	.name = "stop",
	.summary = "Stop one standing session",
	.help = "Usage: traceferry stop NAME\n"
		"Stop a session, and wait until its files are finished. A flight recorder's\n"
		"buffer is not saved. That holds through reloads, until the service ends.\n"
		"\n"
		"Example, as root:\n"
		"  traceferry stop crash\n",
	.run = run_stop,
};

const struct command rotate_command = {
	.name = "rotate",
	.summary = "Finish a continuous session's file now",
	.help = "Usage: traceferry rotate NAME\n"
		"Finish the session's file, with all that has happened until now, and print its\n"
		"path. The session goes on in a new file.\n"
		"\n"
		"Example, as root:\n"
		"  traceferry rotate exec\n",
	.run = run_rotate,
};
