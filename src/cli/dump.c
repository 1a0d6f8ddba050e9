// traceferry dump
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/inspect.h"
#include "inspect/printer.h"

struct dump {
	struct event_consumer consumer;
	struct convert_options options;
	struct event_reader *reader;
	struct event_filter filter;
	struct printer printer;
	uint64_t shown, hidden_losses;
	bool lists_processes, cannot_print;
};

static void dump_deinit(struct dump *dump)
{
	event_filter_deinit(&dump->filter);
	printer_deinit(&dump->printer);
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
		    ((*origin)->has_bundles || !(*origin)->was_prescanned))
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
	enum filter_verdict verdict = event_filter_apply(&dump->filter, machine, event);
	if (verdict == FILTER_HIDDEN_LOSS)
		dump->hidden_losses++;
	if (verdict != FILTER_KEEP)
		return verdict != FILTER_STOP || !event_reader_is_on_last_timeline(dump->reader);
	dump->shown++;
	printer_add(&dump->printer, machine, event);
	if (dump->printer.text.size >= INSPECT_PRINT_BYTES && !inspect_print(&dump->printer.text)) {
		dump->cannot_print = true;
		return false;
	}
	return true;
}

static int read_options(struct dump *dump, int argc, char **argv)
{
	enum {
		JSON = INSPECT_FIRST_OWN,
		RAW,
		PROCESSES
	};
	static const struct option table[] = {
		INSPECT_OPTIONS,
		FILTER_OPTIONS,
		{ "processes", no_argument, NULL, PROCESSES },
		{ "raw", no_argument, NULL, RAW },
		{ "json", no_argument, NULL, JSON },
		{ 0 },
	};
	for (int option; (option = cli_next_option(&dump_command, argc, argv, "e:", table)) >= 0;) {
		if (option == JSON || option == RAW)
			dump->printer.style =
				MAX(dump->printer.style, option == RAW ? LINES_RAW : LINES_JSON);
		else if (option == PROCESSES)
			dump->lists_processes = true;
		else if (option == OPTION_TICK_RATE)
			dump->options.ticks_per_second = inspect_tick_rate(&dump_command);
		else
			inspect_filter_option(&dump_command, option, &dump->filter);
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
	struct dump dump = { .consumer = { .take = take_event, .takes_process_table = true } };
	if (read_options(&dump, argc, argv) != STATUS_DONE)
		return STATUS_USAGE;

	dump.options.purpose = FOR_LISTING;
	dump.options.shows_progress = can_show_progress();
	AUTO(conversion_deinit) struct conversion conversion = { .options = &dump.options };
	dump.reader = event_reader_create(&dump.consumer);
	struct failure err;
	int result = inspect_inputs(&conversion, dump.reader, argc, argv, &err);
	if (result == 0)
		result = event_filter_check(&dump.filter, event_reader_facts(dump.reader), &err);
	if (dump.cannot_print || !inspect_print(&dump.printer.text))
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
		"\n" INSPECT_INPUTS "\n" FILTER_HELP
		"  --processes          the process table too, beside kernel events\n"
		"  --raw                numbers, where the kernel has names for them\n"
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
