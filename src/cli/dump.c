// traceferry dump
#include <inttypes.h>

#include "analysis/filter.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/inspect.h"
#include "inspect/lines.h"

struct dump {
	struct event_consumer consumer;
	struct convert_options options;
	struct event_reader *reader;
	const struct machine *timeline; // of the latest event
	struct event_filter filter;
	void (*write_line)(struct buffer *out, const struct event *event);
	struct buffer text;
	uint64_t shown, hidden_losses;
	bool lists_processes, cannot_print, lacks_times;
};

static void dump_deinit(struct dump *dump)
{
	event_filter_deinit(&dump->filter);
	buffer_deinit(&dump->text);
	event_reader_destroy(dump->reader);
}

// Beside kernel events the process table only gives the names, unless it is asked for. The
// table can come long before the first kernel event, so the trace's config counts too.
static bool hides_process_table(struct dump *dump, const struct machine *machine)
{
	if (machine->host->scope.asks_for_kernel_events)
		return !dump->lists_processes;
	const struct trace_facts *facts = event_reader_facts(dump->reader);
	FOR_EACH(origin, facts->origins, facts->origin_count)
		if ((*origin)->machine == machine &&
		    ((*origin)->has_bundles || !(*origin)->is_live))
			return !dump->lists_processes;
	return false;
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	struct dump *dump = (struct dump *)consumer;
	if (UNLIKELY(event->is_sample) && event->kind == EVENT_INSTANT &&
	    hides_process_table(dump, machine))
		return true;
	if (UNLIKELY(machine->timeline != dump->timeline)) {
		dump->timeline = machine->timeline;
		dump->filter.has_start = false;
		dump->lacks_times =
			event->counts_ticks && (dump->filter.from.is_set || dump->filter.to.is_set);
		if (dump->lacks_times)
			return false;
	}
	enum filter_verdict verdict = event_filter_apply(&dump->filter, event);
	if (verdict == FILTER_HIDDEN_LOSS)
		dump->hidden_losses++;
	if (verdict != FILTER_KEEP)
		return verdict != FILTER_STOP || !event_reader_is_on_last_timeline(dump->reader);
	dump->shown++;
	dump->write_line(&dump->text, event);
	if (dump->text.size >= INSPECT_PRINT_BYTES && !inspect_print(&dump->text)) {
		dump->cannot_print = true;
		return false;
	}
	return true;
}

// These three return STATUS_DONE, or STATUS_USAGE after printing an error.
static int read_numbers(struct numbers *numbers, const char *option)
{
	if (numbers_parse(numbers, optarg))
		return STATUS_DONE;
	return cli_usage_error(&dump_command,
			       "%s takes up to 4096 numbers, such as 0,2-3, not \"%s\"", option,
			       optarg);
}

static int read_time(struct time_bound *bound, const char *option)
{
	if (time_bound_parse(bound, optarg))
		return STATUS_DONE;
	return cli_usage_error(&dump_command, "%s takes seconds, such as 12.5 or +0.1, not \"%s\"",
			       option, optarg);
}

static int read_options(struct dump *dump, int argc, char **argv)
{
	enum {
		JSON = INSPECT_FIRST_OWN,
		PID,
		CPU,
		FROM,
		TO,
		PROCESSES
	};
	static const struct option table[] = {
		INSPECT_OPTIONS,
		{ "event", required_argument, NULL, 'e' },
		{ "pid", required_argument, NULL, PID },
		{ "cpu", required_argument, NULL, CPU },
		{ "from", required_argument, NULL, FROM },
		{ "to", required_argument, NULL, TO },
		{ "processes", no_argument, NULL, PROCESSES },
		{ "json", no_argument, NULL, JSON },
		{ 0 },
	};
	struct event_filter *filter = &dump->filter;
	for (int option; (option = cli_next_option(&dump_command, argc, argv, "e:", table)) >= 0;) {
		int status = STATUS_DONE;
		if (option == 'e')
			strings_add(&filter->patterns, optarg);
		else if (option == JSON)
			dump->write_line = line_of_json;
		else if (option == PROCESSES)
			dump->lists_processes = true;
		else if (option == OPTION_TICK_RATE)
			dump->options.ticks_per_second = inspect_tick_rate(&dump_command);
		else if (option == PID)
			status = read_numbers(&filter->pids, "--pid");
		else if (option == CPU)
			status = read_numbers(&filter->cpus, "--cpu");
		else if (option == FROM)
			status = read_time(&filter->from, "--from");
		else if (option == TO)
			status = read_time(&filter->to, "--to");
		if (status != STATUS_DONE)
			return status;
	}
	return optind == argc ? cli_usage_error(&dump_command, "name an input") : STATUS_DONE;
}

// Progress is shown only if the lines go to a file. On a terminal it would get between them, and
// lines that go to a pipe often reach the terminal too.
static bool can_show_progress(void)
{
	return isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO) &&
	       lseek(STDOUT_FILENO, 0, SEEK_CUR) >= 0;
}

static int run(int argc, char **argv)
{
	AUTO(dump_deinit)
	struct dump dump = { .consumer = { .take = take_event, .takes_process_table = true },
			     .write_line = line_of_text };
	if (read_options(&dump, argc, argv) != STATUS_DONE)
		return STATUS_USAGE;

	dump.options.purpose = FOR_LISTING;
	dump.options.shows_progress = can_show_progress();
	AUTO(conversion_deinit) struct conversion conversion = { .options = &dump.options };
	dump.reader = event_reader_create(&dump.consumer);
	struct failure err;
	int result = inspect_inputs(&conversion, dump.reader, argc, argv, &err);
	if (result == 0 && dump.lacks_times)
		result = refuse(&err,
				"--from and --to take seconds, and the events have only ticks");
	if (dump.cannot_print || !inspect_print(&dump.text))
		return STATUS_FAILED;
	if (result < 0)
		return cli_fail(&err);
	if (dump.hidden_losses)
		log_warning("events were lost in %" PRIu64 " places, which the filters hide",
			    dump.hidden_losses);
	if (!dump.shown)
		log_info("no event passes the filters; `traceferry report` lists what there is");
	return conversion.damaged ? STATUS_FAILED : STATUS_DONE;
}

const struct command dump_command = {
	.name = "dump",
	.summary = "Print a trace's events, one to a line",
	.help = "Usage: traceferry dump INPUT... [OPTION]...\n"
		"Print the events in the order of their times, with each field as field=value.\n"
		"\n" INSPECT_INPUTS "\n"
		"  -e, --event PATTERN  only these events; NAME or GROUP/NAME with globs; may "
		"repeat\n"
		"  --pid LIST           only events of these threads or processes, such as "
		"1,20-25\n"
		"  --cpu LIST           only events of these CPUs\n"
		"  --from SECONDS       only from this time on; after a +, it counts from the "
		"first\n"
		"                       event\n"
		"  --to SECONDS         only up to this time\n"
		"  --processes          the process table too, beside kernel events\n"
		"  --tick-rate HZ       of a trace clock whose input does not give its rate\n"
		"  --json               one JSON object to a line\n"
		"\n"
		"Exit status: 0 done; 1 failed, or printed only what a damaged input still held;\n"
		"2 wrong usage.\n"
		"\n"
		"Examples:\n"
		"  traceferry dump board.pftrace -e 'sched/*' --cpu 0 --from +0.01 --to +0.05\n"
		"  traceferry dump trace.dat --json\n"
		"  traceferry dump lttng-session -e 'app:*'\n",
	.run = run,
};
