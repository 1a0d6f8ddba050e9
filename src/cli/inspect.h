// What the commands that read traces share.
#pragma once

#include "analysis/filter.h"
#include "cli/cli.h"
#include "convert/inputs.h"
#include "reader/reader.h"

// Reads the inputs that follow the options into the reader, and finishes it. Fails with -ENODATA if
// they have no events. The conversion needs only its options.
int inspect_inputs(struct conversion *conversion, struct event_reader *reader, int argc,
		   char **argv, struct failure *err);
// The same for inputs that are open already. It does not fail if they have no events.
int inspect_read(struct conversion *conversion, struct event_reader *reader,
		 const struct inputs *inputs, struct failure *err);
// Fills in the failure for inputs that hold no events, and returns -ENODATA.
int inspect_refuse_empty(int argc, char **argv, struct failure *err);

// The shared options that have no letter. A command numbers its own from INSPECT_FIRST_OWN.
enum {
	OPTION_TICK_RATE = OPTION_FIRST_OWN,
	OPTION_FROM,
	OPTION_TO,
	OPTION_PID,
	OPTION_TID,
	OPTION_CPU,
	INSPECT_FIRST_OWN
};

// Takes the place of COMMON_OPTIONS, and adds --tick-rate. The function parses that option's
// optarg, and exits after a usage error.
#define INSPECT_OPTIONS                                                \
	COMMON_OPTIONS,                                                \
	{                                                              \
		"tick-rate", required_argument, NULL, OPTION_TICK_RATE \
	}
uint64_t inspect_tick_rate(const struct command *command);

// The options of a filter, whose one letter is "e:". The function returns false for any other
// option, and exits after a usage error.
// clang-format off
#define TIME_OPTIONS \
	{ "from", required_argument, NULL, OPTION_FROM }, \
	{ "to", required_argument, NULL, OPTION_TO }
#define FILTER_OPTIONS \
	TIME_OPTIONS, \
	{ "event", required_argument, NULL, 'e' }, \
	{ "pid", required_argument, NULL, OPTION_PID }, \
	{ "tid", required_argument, NULL, OPTION_TID }, \
	{ "cpu", required_argument, NULL, OPTION_CPU }
#define FILTER_HELP \
	"  -e, --event PATTERN  only these events; NAME or GROUP/NAME with globs; may repeat\n" \
	"  --pid LIST           only these threads or processes, such as sshd,1,20-25\n" \
	"  --tid THREAD         only this one, with the events that wake it or switch to it\n" \
	"  --cpu LIST           only these CPUs\n" \
	"  --from SECONDS       only from this time on; +0.1 counts from the first event\n" \
	"  --to SECONDS         only up to this time\n" \
	"  --tick-rate HZ       of a trace clock whose input does not give its rate\n"
// clang-format on
bool inspect_filter_option(const struct command *command, int option, struct event_filter *filter);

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
