// What the subcommands share: exit statuses, parsing options, and printing results and failures.
// To add a subcommand, define a `command` and give it a row in main.c.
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
	// When the program is run under this name, as through a link, it is this command. May be
	// NULL.
	const char *alias;
	const char *summary; // one line for `traceferry --help`
	const char *help;
	int (*run)(int argc, char **argv); // argv[0] is the name; returns the exit status
	const char *missing_option;	   // without `run`: the meson option that has left it out
};

extern const struct command record_command, service_command, producer_command, snapshot_command,
	trigger_command, status_command, check_command, list_command, probe_command,
	convert_command, dump_command, report_command, explain_command, diff_command, watch_command,
	info_command, reload_command, start_command, stop_command, rotate_command;
// These two exist only under their aliases.
extern const struct command perfetto_command, trigger_perfetto_command;

// Like getopt_long, but exits after it has handled --help, --version or a wrong option.
int cli_next_option(const struct command *command, int argc, char **argv, const char *letters,
		    const struct option *options);

// Every command's option table starts with COMMON_OPTIONS. A command numbers its options that have
// no letter from OPTION_FIRST_OWN.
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

// Logs what is wrong and where to find help, and returns STATUS_USAGE. `command` may be NULL.
PRINTF_LIKE(2, 3) int cli_usage_error(const struct command *command, const char *format, ...);

// Returns the command's status, or STATUS_FAILED if its output cannot be written.
int cli_flush_output(int status);

// Both log the failure. cli_fail returns STATUS_FAILED. cli_refuse is for a bad config, and returns
// STATUS_USAGE.
int cli_fail(const struct failure *err);
int cli_refuse(const struct failure *err);

// Parses optarg as a number from 1 to UINT32_MAX, or exits with a usage error.
uint32_t cli_number(const struct command *command, const char *option_name);

// Prints one line to standard output, with control characters escaped so that they cannot act on a
// terminal.
PRINTF_LIKE(1, 2) void cli_print(const char *format, ...);
void cli_print_version(void);

// Opens tracefs, and checks that the user may record or, without `for_recording`, list events.
// `path` is NULL to look in the usual places. A failure tells the user what to do about it, and
// leaves fs->fd negative.
int cli_open_tracefs(struct tracefs *fs, const char *path, bool for_recording, struct failure *err);
