// What `record` and `watch` share.
#pragma once

#include "cli/cli.h"
#include "cli/record_config.h"

// A zeroed struct is empty.
struct record_arguments {
	struct record_request request;
	struct oneshot_options options;
	bool is_raw; // only for `watch`
};

void record_arguments_deinit(struct record_arguments *arguments);

// These return an exit status. The first leaves optind at the command to run, if any.
int record_read_arguments(const struct command *command, int argc, char **argv,
			  struct record_arguments *arguments);
int record_run(const struct record_arguments *arguments);
