// What the subcommands share.
#pragma once

#include <getopt.h>

#include "base/macros.h"

enum {
	STATUS_DONE = 0,
	STATUS_FAILED = 1,
	STATUS_USAGE = 2
};

struct command {
	const char *name;
	const char
		*alias; // the program is this command when it is run under that name; may be NULL
	const char *summary;
	const char *help;
	int (*run)(int argc, char **argv); // argv[0] is the command
};

extern const struct command producer_command, convert_command;

// Like getopt_long, and handles --help, --version and mistakes itself by exiting.
int cli_next_option(const struct command *command, int argc, char **argv, const char *letters,
		    const struct option *options);

// For the option tables of all commands.
enum {
	OPTION_HELP = 'h',
	OPTION_VERSION = 256,
	OPTION_FIRST_OWN
};
#define COMMON_OPTIONS                                       \
	{ "help", no_argument, NULL, OPTION_HELP },          \
	{                                                    \
		"version", no_argument, NULL, OPTION_VERSION \
	}

// Says what is wrong and where to find help. Gives STATUS_USAGE.
PRINTF_LIKE(2, 3) int cli_usage_error(const struct command *command, const char *format, ...);

void cli_print_version(void);
