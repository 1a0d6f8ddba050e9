// Stands in for convert in a build without it.
#include "cli/cli.h"

static int run(int argc, char **argv)
{
	(void)argc;
	return cli_lacks_command(argv[0], "convert");
}

const struct command convert_command = { .name = "convert",
					 .summary = CLI_ABSENT_SUMMARY,
					 .run = run };
