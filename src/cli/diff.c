// traceferry diff
#include <math.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/inspect.h"
#include "inspect/changes_output.h"
#include "inspect/colour.h"

enum {
	USUAL_ROWS = 10,
	STATUS_ABOVE_LIMIT = 3,
};

// One of the two traces.
struct side {
	struct event_filter filter;
	struct summary summary;
	struct conversion conversion;
	struct event_reader *reader;
};

struct comparison {
	struct convert_options options;
	struct side sides[2];
	struct changes changes;
	bool has_filter;
};

static void comparison_deinit(struct comparison *c)
{
	changes_deinit(&c->changes);
	FOR_EACH(side, c->sides, ARRAY_SIZE(c->sides)) {
		summary_deinit(&side->summary);
		event_reader_destroy(side->reader);
		conversion_deinit(&side->conversion);
		event_filter_deinit(&side->filter);
	}
}

static int read_side(struct comparison *c, struct side *side, char *path, struct failure *err)
{
	summary_init(&side->summary, 1);
	side->summary.filter = c->has_filter ? &side->filter : NULL;
	side->conversion.options = &c->options;
	side->reader = event_reader_create(&side->summary.consumer);
	AUTO(inputs_deinit) struct inputs inputs = { 0 };
	if (inputs_open(&inputs, &path, 1, err) < 0 ||
	    inspect_read(&side->conversion, side->reader, &inputs, err) < 0)
		return -EIO;
	if (event_filter_check(&side->filter, event_reader_facts(side->reader), err) < 0) {
		failure_add_context(err, "%s", path);
		return -EINVAL;
	}
	summary_finish(&side->summary, side->conversion.damaged);
	const struct machine_summary *s = side->summary.machines[0];
	if (side->summary.machine_count > 1)
		return refuse(err, "%s has several machines or boots; compare one with one", path);
	if (s->machine && s->machine->counts_ticks)
		return refuse(err,
			      "%s has only ticks of an unknown length, which cannot be compared",
			      path);
	if (s->end - s->start <= s->schedule.suspended)
		return refuse(err, "%s has no events that any time lies between", path);
	FOR_EACH(reason, s->left_out.items, s->left_out.count)
		log_info("%s: left out: %s", path, *reason);
	return 0;
}

static double read_percent(void)
{
	char *end;
	double percent = strtod(optarg, &end);
	if (!strspn(optarg, TEXT_DIGITS ".") || end == optarg || (*end && !text_equal(end, "%")) ||
	    !isfinite(percent))
		exit(cli_usage_error(&diff_command,
				     "--fail-above takes a percentage, such as 10, not \"%s\"",
				     optarg));
	return percent;
}

static int print_changes(const struct comparison *c, const struct changes_view *view, bool as_json)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	colour_follow_terminal();
	(as_json ? changes_write_json : changes_write_text)(view, &text);
	if (!inspect_print(&text) || c->sides[0].conversion.damaged ||
	    c->sides[1].conversion.damaged)
		return STATUS_FAILED;
	uint64_t failures = 0;
	FOR_EACH(change, c->changes.items, c->changes.count)
		failures += change_fails(change, view->limit_percent);
	if (!failures)
		return STATUS_DONE;
	log_error("%s grew by more than %g%%", units_of(failures, "measure").text,
		  view->limit_percent);
	return STATUS_ABOVE_LIMIT;
}

static int run(int argc, char **argv)
{
	enum {
		JSON = INSPECT_FIRST_OWN,
		TOP,
		FAIL_ABOVE
	};
	static const struct option table[] = {
		INSPECT_OPTIONS,
		FILTER_OPTIONS,
		{ "fail-above", required_argument, NULL, FAIL_ABOVE },
		{ "top", required_argument, NULL, TOP },
		{ "json", no_argument, NULL, JSON },
		{ 0 },
	};
	AUTO(comparison_deinit)
	struct comparison c = { .options = { .purpose = FOR_ANALYSIS,
					     .needs_times = true,
					     .shows_progress = isatty(STDERR_FILENO) } };
	struct changes_view view = { &c.changes,
				     { &c.sides[0].summary.verdict, &c.sides[1].summary.verdict },
				     .limit_percent = INFINITY };
	bool as_json = false;
	for (int option; (option = cli_next_option(&diff_command, argc, argv, "e:", table)) >= 0;) {
		if (option == JSON)
			as_json = true;
		else if (option == TOP)
			view.top = cli_number(&diff_command, "--top");
		else if (option == FAIL_ABOVE)
			view.limit_percent = read_percent();
		else if (option == OPTION_TICK_RATE)
			c.options.ticks_per_second = inspect_tick_rate(&diff_command);
		FOR_EACH(side, c.sides, ARRAY_SIZE(c.sides))
			c.has_filter |= inspect_filter_option(&diff_command, option, &side->filter);
	}
	if (argc - optind != 2)
		return cli_usage_error(&diff_command,
				       "name two inputs: the one before, and the one after");
	if (!view.top)
		view.top = as_json ? SIZE_MAX : USUAL_ROWS;
	struct failure err;
	if (read_side(&c, &c.sides[0], argv[optind], &err) < 0 ||
	    read_side(&c, &c.sides[1], argv[optind + 1], &err) < 0)
		return cli_fail(&err);
	changes_find(&c.changes, c.sides[0].summary.machines[0], c.sides[1].summary.machines[0]);
	return print_changes(&c, &view, as_json);
}

const struct command diff_command = {
	.name = "diff",
	.summary = "List what has changed between two traces",
	.help = "Usage: traceferry diff BEFORE AFTER [OPTION]...\n"
		"Compare CPU times, wake-up latencies, slices, events and hot functions, the\n"
		"largest change first. Threads are matched by name, and amounts are for each\n"
		"second. Each of the two is an input as for `traceferry report`.\n"
		"\n"
		"  --fail-above PERCENT fail if anything that is large enough grew by "
		"more\n" FILTER_HELP
		"  --top N              rows in each list; 10 by default, and in JSON all\n"
		"  --json               one JSON object\n"
		"\n"
		"Exit status: 0 done; 1 failed, or an input is damaged; 2 wrong usage;\n"
		"3 something grew by more than --fail-above.\n"
		"\n"
		"Examples:\n"
		"  traceferry diff trace.dat board.pftrace --top 3\n"
		"  traceferry diff trace.dat board.pftrace --pid rcu_preempt --fail-above 10\n",
	.run = run,
};
