// traceferry info
#include "inspect/info.h"

#include "base/cleanup.h"
#include "cli/cli.h"
#include "cli/inspect.h"
#include "convert/inputs.h"

// Returns an exit status.
static int describe(char *path, bool as_json, bool is_first)
{
	AUTO(trace_info_deinit) struct trace_info info;
	trace_info_init(&info);
	const struct convert_options options = { .purpose = FOR_ANALYSIS };
	AUTO(conversion_deinit)
	struct conversion conversion = { .options = &options, .consumer.sink = &info.sink };
	struct failure err;
	AUTO(inputs_deinit) struct inputs inputs = { 0 };
	if (inputs_open(&inputs, &path, 1, &err) < 0 ||
	    inputs_convert(&conversion, &inputs, &err) < 0)
		return cli_fail(&err);
	AUTO(verdict_deinit) struct verdict verdict = account_judge(&info.account);
	if (conversion.damaged)
		verdict_add_doubt(&verdict, VERDICT_DAMAGED_INPUT);

	AUTO(buffer_deinit) struct buffer text = { 0 };
	if (!as_json && !is_first)
		buffer_append(&text, "\n", 1);
	(as_json ? trace_info_write_json : trace_info_write_text)(&info, path, &verdict, &text);
	return inspect_print(&text) && !conversion.damaged ? STATUS_DONE : STATUS_FAILED;
}

static int run(int argc, char **argv)
{
	static const struct option table[] = { COMMON_OPTIONS,
					       { "json", no_argument, NULL, OPTION_FIRST_OWN },
					       { 0 } };
	bool as_json = false;
	while (cli_next_option(&info_command, argc, argv, "", table) >= 0)
		as_json = true;
	if (optind == argc)
		return cli_usage_error(&info_command, "name a trace");
	int status = STATUS_DONE;
	for (int i = optind; i < argc; i++)
		if (describe(argv[i], as_json, i == optind) != STATUS_DONE)
			status = STATUS_FAILED;
	return status;
}

const struct command info_command = {
	.name = "info",
	.summary = "Say where a trace is from, what it has recorded and what it has lost",
	.help = "Usage: traceferry info TRACE... [--json]\n"
		"Print each trace's device, boot, session, number, time, trigger and labels, its\n"
		"data sources, and its account of loss.\n"
		"\n"
		"  --json  one JSON object to a line, with null for what is not known\n"
		"\n"
		"Exit status: 0 done; 1 a trace is unreadable or damaged; 2 wrong usage.\n"
		"\n"
		"Examples:\n"
		"  traceferry info board.pftrace\n"
		"  traceferry info board.pftrace --json\n",
	.run = run,
};
