// What the subcommands share.
#pragma once

#include <getopt.h>

#include "base/failure.h"
#include "ftrace/control/tracefs.h"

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

extern const struct command record_command, service_command, producer_command, snapshot_command,
	trigger_command, status_command, check_command, list_command, probe_command,
	convert_command, dump_command, report_command;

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

// Both log the failure. The first gives STATUS_FAILED; the second, for a bad config, STATUS_USAGE.
int cli_fail(const struct failure *err);
int cli_refuse(const struct failure *err);
// The current option's value, from 1 up. Exits if it is anything else.
uint32_t cli_number(const struct command *command, const char *option_name);

// One line of results, in which no text can act on a terminal.
PRINTF_LIKE(1, 2) void cli_print(const char *format, ...);
void cli_print_version(void);

// A failure says what to run, and leaves fs->fd negative. `path` may be NULL.
int cli_open_tracefs(struct tracefs *fs, const char *path, bool for_recording, struct failure *err);
