// Stands in for convert, dump, report and info in a build without them.
#include "base/log.h"
#include "cli/cli.h"

static int run(int argc, char **argv)
{
	(void)argc;
	log_error("%s is not in this build: configure it with -Dconvert=enabled, or use another "
		  "machine's traceferry",
		  argv[0]);
	return STATUS_FAILED;
}

const struct command convert_command = { .name = "convert",
					 .summary = "(not in this build)",
					 .run = run };
const struct command dump_command = { .name = "dump",
				      .summary = "(not in this build)",
				      .run = run };
const struct command report_command = { .name = "report",
					.summary = "(not in this build)",
					.run = run };
const struct command info_command = { .name = "info",
				      .summary = "(not in this build)",
				      .run = run };
