// traceferry status
#include <stdio.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "recorder/persistent/status_report.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

struct answers {
	struct buffer state, standing; // a TracingServiceState and a StatusResponse
	struct failure recorder_err;
	int recorder_result; // -ENOENT for a service without standing sessions
};

static void answers_deinit(struct answers *answers)
{
	buffer_deinit(&answers->state);
	buffer_deinit(&answers->standing);
}

// The recorder is asked first, because it brings the service's figures up to date. A user who may
// not use its port tries the socket of the status_group, which gives both answers.
static int ask(struct answers *answers, bool wants_config, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_uint(&request, STATUS_REQUEST_WANTS_CONFIG_TEXT, wants_config);
	answers->recorder_result = ask_recorder("Status", span_of(&request), &answers->standing,
						&answers->recorder_err);
	if (answers->recorder_result != -EACCES)
		return ask_service_state(&answers->state, err);

	wire_uint(&request, STATUS_REQUEST_WANTS_SERVICE_STATE, true);
	int result = ask_status_socket(span_of(&request), &answers->standing, err);
	if (result == -ENOENT || result == -EACCES) {
		result = ask_service_state(&answers->state, err);
		if (result == -EACCES)
			failure_set(err, 0, "%s, or join the config's status_group",
				    answers->recorder_err.message);
		return result;
	}
	answers->recorder_result = result;
	wire_join(&answers->state, span_of(&answers->standing), STATUS_RESPONSE_SERVICE_STATE);
	return result == 0 && !answers->state.size ? refuse(err, "the service does not answer")
						   : result;
}

// Returns an exit status.
static int check(const struct answers *answers, bool prints)
{
	AUTO(strings_deinit) struct strings problems = { 0 };
	status_report_problems(span_of(&answers->standing), &problems);
	if (prints) {
		FOR_EACH(problem, problems.items, problems.count)
			cli_print("%s", *problem);
		if (!problems.count)
			cli_print("healthy");
	}
	return problems.count ? STATUS_FAILED : STATUS_DONE;
}

static int run(int argc, char **argv)
{
	enum {
		JSON = OPTION_FIRST_OWN,
		CHECK,
		CONFIG
	};
	static const struct option table[] = { COMMON_OPTIONS,
					       { "json", no_argument, NULL, JSON },
					       { "check", no_argument, NULL, CHECK },
					       { "config", no_argument, NULL, CONFIG },
					       { 0 } };
	bool as_json = false, checks = false, wants_config = false;
	for (int option; (option = cli_next_option(&status_command, argc, argv, "", table)) >= 0;) {
		as_json |= option == JSON;
		checks |= option == CHECK;
		wants_config |= option == CONFIG;
	}
	if (optind < argc)
		return cli_usage_error(&status_command, "unexpected \"%s\"", argv[optind]);
	if (wants_config && (as_json || checks))
		return cli_usage_error(&status_command, "--config takes no other option");

	AUTO(answers_deinit) struct answers answers = { 0 };
	struct failure err;
	if (ask(&answers, wants_config, &err) < 0)
		return cli_fail(&err);
	bool is_silent = answers.recorder_result < 0 && answers.recorder_result != -ENOENT;
	if ((wants_config && answers.recorder_result < 0) || (checks && is_silent))
		return cli_fail(&answers.recorder_err);
	if (is_silent)
		log_warning("the standing sessions' own figures are missing: %s",
			    answers.recorder_err.message);

	AUTO(buffer_deinit) struct buffer report = { 0 };
	struct span state = span_of(&answers.state), standing = span_of(&answers.standing);
	if (wants_config)
		wire_join(&report, standing, STATUS_RESPONSE_CONFIG_TEXT);
	else if (as_json)
		status_report_json(state, standing, &report);
	else if (!checks)
		status_report_text(state, standing, &report);
	fwrite(buffer_text(&report), 1, report.size, stdout);
	return checks ? check(&answers, !as_json) : STATUS_DONE;
}

const struct command status_command = {
	.name = "status",
	.summary = "Show the running service's sessions, rates, loss and health",
	.help = "Usage: traceferry status [--json] [--check] [--config]\n"
		"Show the producers and sessions of the running service, and its config.\n"
		"Upstream's service tells neither rates nor loss.\n"
		"\n"
		"  --json    one JSON object, with null for what is not known\n"
		"  --check   print only what is wrong, and then exit with status 1\n"
		"  --config  print the text of the config that is in force\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry status\n"
		"  traceferry status --check\n"
		"  traceferry status --json | jq '.sessions[] | {name, loss}'\n",
	.run = run,
};
