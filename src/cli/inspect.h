// What convert, dump, report and info share.
#pragma once

#include "cli/cli.h"
#include "reader/reader.h"

// Reads the inputs that follow the options into the reader, and finishes it. Fails with -ENODATA if
// they have no events. The conversion needs only its options.
int inspect_inputs(struct conversion *conversion, struct event_reader *reader, int argc,
		   char **argv, struct failure *err);
// Fills in the failure for inputs that hold no events, and returns -ENODATA.
int inspect_refuse_empty(int argc, char **argv, struct failure *err);

// The option --tick-rate, for getopt's table and for the help. The function reads optarg, and exits
// after a usage error.
enum {
	OPTION_TICK_RATE = OPTION_FIRST_OWN,
	INSPECT_FIRST_OWN
};
#define INSPECT_OPTIONS                                                \
	COMMON_OPTIONS,                                                \
	{                                                              \
		"tick-rate", required_argument, NULL, OPTION_TICK_RATE \
	}
uint64_t inspect_tick_rate(const struct command *command);

enum {
	INSPECT_PRINT_BYTES = 64 << 10 // text is worth a write from this size on
};

// Writes the buffer to standard output, and empties it. A failure is logged, unless it is a closed
// pipe.
bool inspect_print(struct buffer *text);

static inline void event_reader_cleanup(struct event_reader **reader)
{
	event_reader_destroy(*reader);
}

#define INSPECT_INPUTS                                                                     \
	"An input is a Perfetto trace, a trace.dat file of trace-cmd, a folder with CTF\n" \
	"traces such as LTTng's, or a capture folder; - is standard input. Several are\n"  \
	"merged.\n"
