// traceferry explain
#include "base/cleanup.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/inspect.h"
#include "inspect/colour.h"
#include "inspect/explanation_json.h"
#include "inspect/explanation_text.h"

enum {
	USUAL_ROWS = 5
};

struct request {
	struct convert_options options;
	struct event_filter filter;
	const char *thread, *slice; // may be NULL
	size_t top;
	bool as_json;
};

static void window_deinit(struct delay_window *window)
{
	free(window->name);
}

// Reads the inputs a second time, for what happened in the window, and appends the explanation.
// Warnings are switched off, since they would repeat those of the first pass.
static int explain_window(const struct request *request, const struct inputs *inputs,
			  const struct delay_window *window, struct buffer *out,
			  struct failure *err)
{
	AUTO(conversion_deinit) struct conversion conversion = { .options = &request->options };
	AUTO(window_history_deinit) struct window_history history;
	window_history_init(&history, window);
	AUTO(event_reader_cleanup)
	struct event_reader *reader = event_reader_create(&history.consumer);
	log_set_threshold(LOG_LEVEL_ERROR);
	if (inspect_read(&conversion, reader, inputs, err) < 0 ||
	    window_history_finish(&history, err) < 0)
		return -EIO;
	AUTO(explanation_deinit) struct explanation explanation;
	explanation_make(&explanation, &history);
	if (request->as_json)
		explanation_write_json(&explanation, out);
	else
		explanation_write_text(&explanation, request->top, out);
	if (history.history.error)
		*err = history.history.failure;
	return history.history.error;
}

static int explain(struct request *request, int argc, char **argv)
{
	AUTO(inputs_deinit) struct inputs inputs = { 0 };
	AUTO(conversion_deinit) struct conversion conversion = { .options = &request->options };
	AUTO(delays_deinit) struct delays delays;
	delays_init(&delays, &request->filter, request->slice);
	AUTO(event_reader_cleanup)
	struct event_reader *reader = event_reader_create(&delays.consumer);
	const struct trace_facts *facts = event_reader_facts(reader);
	AUTO(window_deinit) struct delay_window window = { 0 };
	AUTO(buffer_deinit) struct buffer text = { 0 };
	struct failure err;
	if (inputs_open(&inputs, argv + optind, (size_t)(argc - optind), &err) < 0 ||
	    inspect_read(&conversion, reader, &inputs, &err) < 0 ||
	    (!event_reader_count(reader) && inspect_refuse_empty(argc, argv, &err) < 0) ||
	    event_filter_check(&request->filter, facts, &err) < 0 ||
	    delays_choose(&delays, facts, request->thread, &window, &err) < 0 ||
	    explain_window(request, &inputs, &window, &text, &err) < 0)
		return cli_fail(&err);
	return inspect_print(&text) && !conversion.damaged ? STATUS_DONE : STATUS_FAILED;
}

static int run(int argc, char **argv)
{
	enum {
		JSON = INSPECT_FIRST_OWN,
		THREAD,
		SLICE,
		TOP
	};
	static const struct option table[] = {
		INSPECT_OPTIONS,
		TIME_OPTIONS,
		{ "thread", required_argument, NULL, THREAD },
		{ "slice", required_argument, NULL, SLICE },
		{ "top", required_argument, NULL, TOP },
		{ "json", no_argument, NULL, JSON },
		{ 0 },
	};
	struct request request = { .options = { .purpose = FOR_ANALYSIS,
						.shows_progress = isatty(STDERR_FILENO) },
				   .top = USUAL_ROWS };
	for (int option;
	     (option = cli_next_option(&explain_command, argc, argv, "", table)) >= 0;) {
		const char **name = option == THREAD ? &request.thread : &request.slice;
		if ((option == THREAD || option == SLICE) && (*name || !*optarg))
			return cli_usage_error(&explain_command,
					       "--thread and --slice each take one name");
		if (option == THREAD || option == SLICE)
			*name = optarg;
		else if (option == JSON)
			request.as_json = true;
		else if (option == TOP)
			request.top = cli_number(&explain_command, "--top");
		else if (option == OPTION_TICK_RATE)
			request.options.ticks_per_second = inspect_tick_rate(&explain_command);
		else
			inspect_filter_option(&explain_command, option, &request.filter);
	}
	if (optind == argc)
		return cli_usage_error(&explain_command, "name an input");
	colour_follow_terminal();
	return explain(&request, argc, argv);
}

const struct command explain_command = {
	.name = "explain",
	.summary = "Say why a thread or a slice was late",
	.help = "Usage: traceferry explain INPUT... [OPTION]...\n"
		"Account for a thread's time: running, in interrupts, waiting for a CPU and who\n"
		"had it, or asleep and for whom. Without a slice or a time, it takes the thread's\n"
		"longest delay, or in a snapshot what the trigger has fired for.\n"
		"\n" INSPECT_INPUTS "\n"
		"  --thread THREAD  its name or its id\n"
		"  --slice NAME     the slowest slice of this name\n"
		"  --from SECONDS   from this time on; +0.1 counts from the first event\n"
		"  --to SECONDS     up to this time\n"
		"  --top N          rows in each list; 5 by default\n"
		"  --json           one JSON object, with all rows\n"
		"  --tick-rate HZ   of a trace clock whose input does not give its rate\n"
		"\n"
		"Exit status: 0 done; 1 failed, or covers only what a damaged input still held;\n"
		"2 wrong usage.\n"
		"\n"
		"Examples:\n"
		"  traceferry explain board.pftrace --thread rcu_preempt\n"
		"  traceferry explain board.pftrace --thread 15 --from +0.01 --to +0.05 --json\n",
	.run = run,
};
