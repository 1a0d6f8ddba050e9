// Stands in for the commands that read traces, in a build without them.
#include "cli/cli.h"

static int run(int argc, char **argv)
{
	(void)argc;
	return cli_lacks_command(argv[0], "inspect");
}

const struct command dump_command = { .name = "dump", .summary = CLI_ABSENT_SUMMARY, .run = run };
const struct command report_command = { .name = "report",
					.summary = CLI_ABSENT_SUMMARY,
					.run = run };
const struct command explain_command = { .name = "explain",
					 .summary = CLI_ABSENT_SUMMARY,
					 .run = run };
const struct command diff_command = { .name = "diff", .summary = CLI_ABSENT_SUMMARY, .run = run };
const struct command watch_command = { .name = "watch", .summary = CLI_ABSENT_SUMMARY, .run = run };
const struct command info_command = { .name = "info", .summary = CLI_ABSENT_SUMMARY, .run = run };
