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
	// A colon at the start stops getopt from printing its own messages. Only a '+' or '-',
	// which says how options and arguments may mix, has to come before the colon.
	int prefix_size = *letters == '+' || *letters == '-' ? 1 : 0;
	AUTO_FREE char *all_letters =
		xasprintf("%.*s:h%s", prefix_size, letters, letters + prefix_size);
	int option = getopt_long(argc, argv, all_letters, options, NULL);
	switch (option) {
	case OPTION_HELP:
		fputs(command->help, stdout);
		exit(cli_flush_output(STATUS_DONE));
	case OPTION_VERSION:
		cli_print_version();
		exit(cli_flush_output(STATUS_DONE));
	case ':':
		exit(cli_usage_error(command, "%s needs a value", argv[optind - 1]));
	case '?':
		// Inside a word such as "-abc", optind has not moved on, so only optopt names the
		// letter.
		// For a long option, optopt is 0 or that option's own value.
		if (optopt && optopt < OPTION_VERSION && !strchr(all_letters, optopt))
			exit(cli_usage_error(command, "unknown option -%c", optopt));
		exit(cli_usage_error(command, "unknown option %s", argv[optind - 1]));
	default:
		return option;
	}
}

int cli_flush_output(int status)
{
	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	if (errno != EPIPE) // a reader such as head(1) may leave early
		log_error("cannot write to standard output: %s", strerror(errno));
	return STATUS_FAILED;
}

int cli_fail(const struct failure *err)
{
	log_error("%s", err->message);
	return STATUS_FAILED;
}

int cli_refuse(const struct failure *err)
{
	cli_fail(err);
	return STATUS_USAGE;
}

uint32_t cli_number(const struct command *command, const char *option_name)
{
	uint64_t value;
	if (!text_to_u64(optarg, &value) || !value || value > UINT32_MAX)
		exit(cli_usage_error(command, "%s needs a number from 1 to %u, not \"%s\"",
				     option_name, UINT32_MAX, optarg));
	return (uint32_t)value;
}

void cli_print(const char *format, ...)
{
	AUTO(buffer_deinit) struct buffer line = { 0 };
	va_list args;
	va_start(args, format);
	text_append_vline(&line, format, args);
	va_end(args);
	fwrite(line.data, 1, line.size, stdout);
}

int cli_open_tracefs(struct tracefs *fs, const char *path, bool for_recording, struct failure *err)
{
	int result = tracefs_open(fs, path, err);
	if (result < 0)
		return result;
	const char *file = for_recording ? "tracing_on" : "events";
	if (faccessat(fs->fd, file, for_recording ? W_OK : R_OK, 0) == 0)
		return 0;
	if (errno == ENOENT)
		result = fail(err, errno, "cannot find %s/%s", fs->path, file);
	else if (errno == EROFS)
		result = fail(err, errno, "as root, run: mount -o remount,rw %s", fs->path);
	else
		result = fail(err, errno, "cannot use %s; run as root, as with sudo", fs->path);
	tracefs_close(fs);
	return result;
}
