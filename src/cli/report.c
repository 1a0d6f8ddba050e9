// traceferry report
#include "analysis/summary.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/inspect.h"
#include "inspect/colour.h"
#include "inspect/profile_text.h"
#include "inspect/summary_json.h"
#include "inspect/summary_text.h"

enum {
	USUAL_ROWS = 10
};

static int write_folded(const struct summary *summary, const char *name, struct buffer *out,
			struct failure *err)
{
	AUTO(strings_deinit) struct strings others = { 0 };
	bool is_found = false;
	FOR_EACH(machine, summary->machines, summary->machine_count) {
		FOR_EACH(profile, (*machine)->profiles.items, (*machine)->profiles.count) {
			name = *name ? name : profile->name;
			if (text_equal(profile->name, name)) {
				profile_write_folded(profile, out);
				is_found = true;
			} else {
				strings_add(&others, profile->name);
			}
		}
	}
	strings_sort(&others);
	AUTO_FREE char *list = strings_join(&others, ", ");
	if (!is_found && others.count)
		return refuse(err, "there are no stacks of %.100s, only of %.300s", name, list);
	if (!is_found)
		return refuse(err,
			      "there are no stacks; record with --profile, --stacks or --off-cpu");
	if (others.count)
		log_info("these are the stacks of %.100s; --folded=NAME gives those of %.300s",
			 name, list);
	losses_log(&summary->verdict.losses, NULL);
	return 0;
}

static int run(int argc, char **argv)
{
	enum {
		JSON = INSPECT_FIRST_OWN,
		TOP,
		FOLDED
	};
	static const struct option table[] = {
		INSPECT_OPTIONS,
		FILTER_OPTIONS,
		{ "json", no_argument, NULL, JSON },
		{ "top", required_argument, NULL, TOP },
		{ "folded", optional_argument, NULL, FOLDED },
		{ 0 },
	};
	struct convert_options options = { .purpose = FOR_ANALYSIS,
					   .shows_progress = isatty(STDERR_FILENO) };
	AUTO(event_filter_deinit) struct event_filter filter = { 0 };
	bool as_json = false, has_filter = false;
	const char *folded = NULL; // the profile's name, or empty for the first
	size_t top = 0;		   // stays 0 without --top
	for (int option;
	     (option = cli_next_option(&report_command, argc, argv, "e:", table)) >= 0;) {
		if (option == JSON)
			as_json = true;
		else if (option == OPTION_TICK_RATE)
			options.ticks_per_second = inspect_tick_rate(&report_command);
		else if (option == TOP)
			top = cli_number(&report_command, "--top");
		else if (option == FOLDED)
			folded = or_empty(optarg);
		else
			has_filter |= inspect_filter_option(&report_command, option, &filter);
	}
	if (optind == argc)
		return cli_usage_error(&report_command, "name an input");
	if (folded && (as_json || top))
		return cli_usage_error(&report_command, "--folded takes neither --json nor --top");

	AUTO(conversion_deinit) struct conversion conversion = { .options = &options };
	AUTO(summary_deinit) struct summary summary;
	summary_init(&summary, top ? top : USUAL_ROWS);
	summary.keeps_recursion = folded;
	summary.filter = has_filter ? &filter : NULL;
	AUTO(event_reader_cleanup)
	struct event_reader *reader = event_reader_create(&summary.consumer);
	struct failure err;
	int result = inspect_inputs(&conversion, reader, argc, argv, &err);
	// A file without events may be the very one that tells of their loss.
	if (result < 0 && !(result == -ENODATA && account_has_checkpoints(&summary.account)))
		return cli_fail(&err);
	if (event_filter_check(&filter, event_reader_facts(reader), &err) < 0)
		return cli_fail(&err);
	colour_follow_terminal();
	summary_finish(&summary, conversion.damaged);

	AUTO(buffer_deinit) struct buffer text = { 0 };
	if (folded && write_folded(&summary, folded, &text, &err) < 0)
		return cli_fail(&err);
	if (as_json)
		summary_write_json(&summary, top ? top : SIZE_MAX, &text);
	else if (!folded)
		summary_write_text(&summary, top ? top : USUAL_ROWS, &text);
	return inspect_print(&text) && !conversion.damaged ? STATUS_DONE : STATUS_FAILED;
}

const struct command report_command = {
	.name = "report",
	.summary = "Sum up a trace: loss, CPU time, waits, load, latencies and slices",
	.help = "Usage: traceferry report INPUT... [OPTION]...\n"
		"Print the duration, the loss, the events by type, each thread's time running and\n"
		"waiting, each CPU's load, the worst wake-up latencies, and percentiles of\n"
		"slices. Sampled stacks give the hottest functions, and a call tree.\n"
		"\n" INSPECT_INPUTS "\n" FILTER_HELP
		"  --top N              rows in each list; 10 by default, in JSON all but\n"
		"                       wake-ups\n"
		"  --json               one JSON object\n"
		"  --folded[=NAME]      only the stacks, folded for flame graph tools; NAME is\n"
		"                       such as cpu-clock, off-cpu or the event of --stacks\n"
		"\n"
		"Exit status: 0 done; 1 failed, or covers only what a damaged input still held;\n"
		"2 wrong usage.\n"
		"\n"
		"Examples:\n"
		"  traceferry report board.pftrace\n"
		"  traceferry report trace.dat --top 3\n"
		"  traceferry report lttng-session --json\n",
	.run = run,
};
