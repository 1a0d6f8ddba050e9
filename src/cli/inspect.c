#include "cli/inspect.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_TICK_RATE UINT64_C(1000000000000)

int inspect_refuse_empty(int argc, char **argv, struct failure *err)
{
	if (argc - optind > 1)
		failure_set(err, 0, "the inputs hold no events that can be read");
	else
		failure_set(err, 0, "%s holds no events that can be read", argv[optind]);
	return -ENODATA;
}

int inspect_read(struct conversion *conversion, struct event_reader *reader,
		 const struct inputs *inputs, struct failure *err)
{
	conversion->consumer = event_reader_input(reader);
	int result = inputs_convert(conversion, inputs, err);
	if (result == 0)
		result = event_reader_finish(reader, conversion, err);
	if (result == 0 && event_reader_duplicates(reader))
		log_info("%" PRIu64 " events that two inputs had recorded separately count once",
			 event_reader_duplicates(reader));
	return result;
}

int inspect_inputs(struct conversion *conversion, struct event_reader *reader, int argc,
		   char **argv, struct failure *err)
{
	AUTO(inputs_deinit) struct inputs inputs = { 0 };
	int result = inputs_open(&inputs, argv + optind, (size_t)(argc - optind), err);
	if (result == 0)
		result = inspect_read(conversion, reader, &inputs, err);
	if (result == 0 && !event_reader_count(reader) && !conversion->stopped)
		return inspect_refuse_empty(argc, argv, err);
	return result;
}

static void read_time(const struct command *command, struct time_bound *bound, const char *option)
{
	if (!time_bound_parse(bound, optarg))
		exit(cli_usage_error(command, "%s takes seconds, such as 12.5 or +0.1, not \"%s\"",
				     option, optarg));
}

bool inspect_filter_option(const struct command *command, int option, struct event_filter *filter)
{
	if (option == 'e')
		strings_add(&filter->patterns, optarg);
	else if (option == OPTION_FROM)
		read_time(command, &filter->from, "--from");
	else if (option == OPTION_TO)
		read_time(command, &filter->to, "--to");
	else if (option == OPTION_TID && (filter->thread || !*optarg))
		exit(cli_usage_error(command, "--tid takes one thread, by its id or its name"));
	else if (option == OPTION_TID)
		filter->thread = optarg;
	else if (option == OPTION_PID && !event_filter_add_pids(filter, optarg))
		exit(cli_usage_error(
			command,
			"--pid takes names and up to 4096 numbers, such as sshd,20-25, not \"%s\"",
			optarg));
	else if (option == OPTION_CPU && !numbers_parse(&filter->cpus, optarg))
		exit(cli_usage_error(command,
				     "--cpu takes up to 4096 numbers, such as 0,2-3, not \"%s\"",
				     optarg));
	return option == 'e' || (option >= OPTION_FROM && option <= OPTION_CPU);
}

uint64_t inspect_tick_rate(const struct command *command)
{
	uint64_t rate;
	if (!text_to_u64(optarg, &rate) || !rate || rate > MAX_TICK_RATE)
		exit(cli_usage_error(
			command,
			"--tick-rate takes the ticks in a second, such as 2400000000, not \"%s\"",
			optarg));
	return rate;
}

bool inspect_print(struct buffer *text)
{
	int result = fd_write_all(STDOUT_FILENO, text->data, text->size);
	text->size = 0;
	if (result < 0 && result != -EPIPE)
		log_error("cannot write to standard output: %s", strerror(-result));
	return result == 0;
}
