#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "version.h"

void cli_print_version(void)
{
	puts("traceferry " TRACEFERRY_VERSION);
}

int cli_usage_error(const struct command *command, const char *format, ...)
{
	AUTO(buffer_deinit) struct buffer message = { 0 };
	va_list args;
	va_start(args, format);
	buffer_vprintf(&message, format, args);
	va_end(args);
	log_error("%s; see `traceferry %s%s--help`", buffer_text(&message),
		  command ? command->name : "", command ? " " : "");
	return STATUS_USAGE;
}

int cli_next_option(const struct command *command, int argc, char **argv, const char *letters,
		    const struct option *options)
{
	// The colon has getopt leave the wording of mistakes to us.
	AUTO_FREE char *all_letters = xasprintf(":h%s", letters);
	int option = getopt_long(argc, argv, all_letters, options, NULL);
	switch (option) {
	case OPTION_HELP:
		fputs(command->help, stdout);
		exit(STATUS_DONE);
	case OPTION_VERSION:
		cli_print_version();
		exit(STATUS_DONE);
	case ':':
		exit(cli_usage_error(command, "%s needs a value", argv[optind - 1]));
	case '?':
		if (optopt && !text_after(argv[optind - 1], "--"))
			exit(cli_usage_error(command, "unknown option -%c", optopt));
		exit(cli_usage_error(command, "unknown option %s", argv[optind - 1]));
	default:
		return option;
	}
}
