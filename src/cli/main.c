// Picks the subcommand.
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/nearest.h"
#include "base/text.h"
#include "cli/cli.h"

static const struct command *const commands[] = { &producer_command, &convert_command };

static void print_help(FILE *out)
{
	fputs("Usage: traceferry COMMAND [OPTION]...\n"
	      "A small, fast, Perfetto-compatible tracer for Linux.\n\n",
	      out);
	FOR_EACH(command, commands, ARRAY_SIZE(commands))
		fprintf(out, "  %-10s %s\n", (*command)->name, (*command)->summary);
	fputs("\n`traceferry COMMAND --help` has each one's options and examples.\n", out);
}

int main(int argc, char **argv)
{
	// Both are reported as errors of the write that caused them.
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	const char *slash = argc ? strrchr(argv[0], '/') : NULL;
	FOR_EACH(command, commands, ARRAY_SIZE(commands))
		if (argc && (*command)->alias &&
		    text_equal((*command)->alias, slash ? slash + 1 : argv[0]))
			return (*command)->run(argc, argv);
	if (argc < 2) {
		print_help(stderr);
		return STATUS_USAGE;
	}
	if (text_equal(argv[1], "--help") || text_equal(argv[1], "-h") ||
	    text_equal(argv[1], "help")) {
		print_help(stdout);
		return STATUS_DONE;
	}
	if (text_equal(argv[1], "--version")) {
		cli_print_version();
		return STATUS_DONE;
	}

	struct nearest nearest = { .wanted = argv[1] };
	FOR_EACH(command, commands, ARRAY_SIZE(commands)) {
		if (text_equal((*command)->name, argv[1]))
			return (*command)->run(argc - 1, argv + 1);
		nearest_offer(&nearest, (*command)->name);
	}
	return cli_usage_error(NULL, "no command \"%s\"; the nearest is \"%s\"", argv[1],
			       nearest.best);
}
