// traceferry status
#include <stdio.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "recorder/persistent/status_report.h"

static int run(int argc, char **argv)
{
	static const struct option table[] = { COMMON_OPTIONS,
					       { "json", no_argument, NULL, OPTION_FIRST_OWN },
					       { 0 } };
	bool as_json = false;
	while (cli_next_option(&status_command, argc, argv, "", table) >= 0)
		as_json = true;
	if (optind < argc)
		return cli_usage_error(&status_command, "unexpected \"%s\"", argv[optind]);

	AUTO(buffer_deinit) struct buffer state = { 0 };
	AUTO(buffer_deinit) struct buffer standing = { 0 };
	struct failure err;
	// The recorder comes first, because it brings the service's figures up to date.
	struct failure recorder_err;
	int result = ask_recorder("Status", NO_BYTES, &standing, &recorder_err);
	if (ask_service_state(&state, &err) < 0)
		return cli_fail(&err);
	if (result < 0 && result != -ENOENT)
		log_warning("the standing sessions' own figures are missing: %s",
			    recorder_err.message);

	AUTO(buffer_deinit) struct buffer report = { 0 };
	if (as_json)
		status_report_json(span_of(&state), span_of(&standing), &report);
	else
		status_report_text(span_of(&state), span_of(&standing), &report);
	fwrite(report.data, 1, report.size, stdout);
	return STATUS_DONE;
}

const struct command status_command = {
	.name = "status",
	.summary = "Show the running service's sessions, rates and loss",
	.help = "Usage: traceferry status [--json]\n"
		"Show the producers and sessions of the running service. Rates are averages since "
		"a\n"
		"session's start. Upstream's service tells neither rates nor loss.\n"
		"\n"
		"  --json  one JSON object, with null for what is not known\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry status\n"
		"  traceferry status --json | jq '.sessions[] | {name, loss}'\n",
	.run = run,
};
