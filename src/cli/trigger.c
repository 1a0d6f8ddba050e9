// traceferry trigger
#include "cli/ask.h"
#include "cli/cli.h"

static int run(int argc, char **argv)
{
	static const struct option table[] = { COMMON_OPTIONS, { 0 } };
	while (cli_next_option(&trigger_command, argc, argv, "", table) >= 0)
		continue;
	if (optind == argc)
		return cli_usage_error(&trigger_command, "name a trigger");
	const struct strings names = { argv + optind, (size_t)(argc - optind) };
	struct failure err;
	return ask_for_triggers("traceferry_trigger", &names, &err) < 0 ? cli_fail(&err)
									: STATUS_DONE;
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
