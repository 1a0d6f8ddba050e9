#include "cli/inspect.h"

#include <errno.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/cli.h"
#include "convert/inputs.h"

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
	if (result == 0 && !event_reader_count(reader) && !conversion->stopped)
		return inspect_refuse_empty(argc, argv, err);
	return result;
}

bool inspect_print(struct buffer *text)
{
	int result = fd_write_all(STDOUT_FILENO, text->data, text->size);
	text->size = 0;
	if (result < 0 && result != -EPIPE)
		log_error("cannot write to standard output: %s", strerror(-result));
	return result == 0;
}
