#include "cli/inspect.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "convert/inputs.h"

#define MAX_TICK_RATE UINT64_C(1000000000000)

int inspect_refuse_empty(int argc, char **argv, struct failure *err)
{
	if (argc - optind > 1)
		failure_set(err, 0, "the inputs hold no events that can be read");
	else
		failure_set(err, 0, "%s holds no events that can be read", argv[optind]);
	return -ENODATA;
}

int inspect_inputs(struct conversion *conversion, struct event_reader *reader, int argc,
		   char **argv, struct failure *err)
{
	conversion->consumer = event_reader_input(reader);
	int result = inputs_convert(conversion, argv + optind, (size_t)(argc - optind), err);
	if (result == 0)
		result = event_reader_finish(reader, conversion, err);
	if (result == 0 && event_reader_duplicates(reader))
		log_info("%" PRIu64 " events that two inputs had recorded separately count once",
			 event_reader_duplicates(reader));
	if (result == 0 && !event_reader_count(reader) && !conversion->stopped)
		return inspect_refuse_empty(argc, argv, err);
	return result;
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
