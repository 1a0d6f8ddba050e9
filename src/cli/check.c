// traceferry check
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "config/unhonoured.h"
#include "ftrace/control/selection.h"
#include "output/output.h"
#include "producer/source_types.h"
#include "producer/trial.h"
#include "recorder/config_builder.h"
#include "recorder/offered_sources.h"
#include "recorder/persistent/standing_plan.h"
#include "trace_numbers.h"
#include "wire/deflate_sink.h"
#include "wire/message.h"
#include "wire/reader.h"

struct feature {
	const char *name;
	const char *path;   // in tracefs; the feature is there if this exists
	const char *word;   // unless NULL, the file must also contain this
	const char *remedy; // what the feature needs
};

static bool has_feature(const struct tracefs *fs, const struct feature *feature)
{
	if (!feature->word)
		return file_exists(fs->fd, feature->path);
	AUTO_FREE char *text = file_text(fs->fd, "%s", feature->path);
	return text && strstr(text, feature->word);
}

static void print_features(const struct tracefs *fs)
{
	static const struct feature features[] = {
		{ "Scheduling", "events/sched/sched_switch", NULL, "CONFIG_EVENT_TRACING" },
		{ "CPU frequency", "events/power/cpu_frequency", NULL, "CONFIG_EVENT_TRACING" },
		{ "System calls", "events/raw_syscalls", NULL, "CONFIG_FTRACE_SYSCALLS" },
		{ "Instances", "instances", NULL,
		  "Linux 3.10; until then tracers share one buffer" },
		{ "Only a command", "options/event-fork", NULL, "Linux 4.7" },
		{ "Boot clock", "trace_clock", "boot",
		  "Linux 4.10; until then times are converted" },
		{ "Kernel probes", "kprobe_events", NULL, "CONFIG_KPROBE_EVENTS" },
		{ "User probes", "uprobe_events", NULL, "CONFIG_UPROBE_EVENTS" },
		{ "Function graph", "available_tracers", "function_graph",
		  "CONFIG_FUNCTION_GRAPH_TRACER" },
		{ "Synthetic events", "synthetic_events", NULL, "CONFIG_SYNTH_EVENTS" },
	};
	FOR_EACH(feature, features, ARRAY_SIZE(features)) {
		if (has_feature(fs, feature))
			cli_print("%-18syes", feature->name);
		else
			cli_print("%-18sno; it needs %s", feature->name, feature->remedy);
	}
}

static void print_service(void)
{
	AUTO(buffer_deinit) struct buffer state = { 0 };
	struct failure err;
	int result = ask_service_state(&state, &err);
	AUTO_FREE char *version =
		wire_get_string(span_of(&state), TRACING_SERVICE_STATE_TRACING_SERVICE_VERSION);
	const char *answer = version;
	if (result == -ENOENT)
		answer = "none; `record` needs none";
	else if (result < 0)
		answer = err.message;
	cli_print("%-18s%s", "Running service", answer);
}

static int check_system(const char *tracefs_path)
{
	struct utsname system;
	if (system_uname(&system))
		cli_print("%-18s%s on %s", "Kernel", system.release, system.machine);
	cli_print("%-18s%s", "Compression",
		  deflate_is_built_in ? "yes" : "no; it needs a build with zlib");
	print_service();

	AUTO(tracefs_close) struct tracefs fs;
	struct failure err;
	if (cli_open_tracefs(&fs, tracefs_path, true, &err) < 0)
		return cli_fail(&err);
	AUTO(strings_deinit) struct strings events = { 0 };
	selection_add_pattern(&fs, "*/*", &events);
	cli_print("%-18s%s, with %zu events", "tracefs", fs.path, events.count);
	print_features(&fs);
	if (tracefs_has_foreign_pids(&fs))
		cli_print("%-18s%s", "Process names", "no; this is inside a pid namespace");
	return STATUS_DONE;
}

// What configs are checked against, and what has been found.
struct checker {
	const struct tracefs *fs;  // NULL if tracefs cannot be read
	struct strings registered; // the names of the data sources that exist
	struct strings findings;
	bool uses_ftrace; // one of the configs has an ftrace source
};

static void checker_deinit(struct checker *checker)
{
	strings_deinit(&checker->registered);
	strings_deinit(&checker->findings);
}

static void try_sources(struct checker *checker, const struct trace_config *config)
{
	const struct source_settings settings = { .tracefs_path = checker->fs->path,
						  .allows_probes = true };
	AUTO(outcomes_deinit) struct outcomes outcomes = { 0 };
	trial_run(builtin_source_types, settings, config, &outcomes);
	const char *session = config->message->unique_session_name;
	FOR_EACH(outcome, outcomes.items, outcomes.count) {
		AUTO_FREE char *text = outcome_explain(outcome);
		if (session)
			strings_addf(&checker->findings, "session \"%s\": %s", session, text);
		else
			strings_add(&checker->findings, text);
	}
}

static void collect_findings(struct checker *checker, const struct trace_config *config,
			     struct span given)
{
	struct failure err;
	if (trace_config_check_honoured(config, &err) < 0)
		strings_add(&checker->findings, err.message);
	offered_sources_check(config, &checker->registered, &checker->findings);
	unhonoured_fields(config, given, &checker->findings);
	if (trace_config_has_source(config, FTRACE_SOURCE))
		checker->uses_ftrace = true;
	if (checker->fs)
		try_sources(checker, config);
}

// Checks a config for `service -c`. Fails if it is invalid.
static int check_standing_file(struct checker *checker, const struct config_file *file,
			       struct failure *err)
{
	AUTO(standing_plans_destroy) struct standing_plan *plans = NULL;
	int result = standing_plans_create(&plans, file, checker->fs, default_buffer_limit(), err);
	if (result < 0)
		return result;
	FOR_EACH_LINKED(plan, plans)
		collect_findings(checker, &plan->config, message_span(plan->message->trace_config));
	return 0;
}

// Checks a config for `record -c`, with the defaults that `record` adds. Fails if it is invalid.
static int check_trace_config_file(struct checker *checker, const struct config_file *file,
				   struct failure *err)
{
	AUTO(buffer_deinit) struct buffer given = { 0 };
	if (config_file_to_trace_config(file, &given, err) < 0)
		return -EINVAL;
	const struct config_builder builder = { .base = span_of(&given), .fs = checker->fs };
	AUTO(buffer_deinit) struct buffer built = { 0 };
	AUTO(trace_config_deinit) struct trace_config config = { 0 };
	if (config_builder_build(&builder, &built, err) < 0 ||
	    trace_config_init(&config, span_of(&built), err) < 0) {
		failure_add_context(err, "%s", file->name);
		return -EINVAL;
	}
	collect_findings(checker, &config, span_of(&given));
	return 0;
}

static int check_config(const struct config_file *file, const char *tracefs_path)
{
	AUTO(tracefs_close) struct tracefs fs;
	AUTO(checker_deinit) struct checker checker = { 0 };
	struct failure err, tracefs_err;
	if (cli_open_tracefs(&fs, tracefs_path, false, &tracefs_err) == 0)
		checker.fs = &fs;
	producer_list_sources(&checker.registered);
	// If no service is running, our own producer's sources are all that there is.
	ask_registered_sources(&checker.registered, &err);

	int result;
	if (config_file_is_standing(file))
		result = check_standing_file(&checker, file, &err);
	else
		result = check_trace_config_file(&checker, file, &err);
	if (result < 0)
		return cli_refuse(&err);
	if (checker.uses_ftrace && !checker.fs)
		strings_addf(&checker.findings, "its events cannot be checked: %s",
			     tracefs_err.message);

	FOR_EACH(finding, checker.findings.items, checker.findings.count)
		cli_print("%s: %s", file->name, *finding);
	if (checker.findings.count)
		return STATUS_FAILED;
	cli_print("%s is valid, and all that it names exists here", file->name);
	return STATUS_DONE;
}

static int encode_config(const struct config_file *file, const char *path)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	struct failure err;
	int result;
	if (config_file_is_standing(file))
		result = config_file_to_standing(file, &bytes, &err);
	else
		result = config_file_to_trace_config(file, &bytes, &err);
	if (result < 0)
		return cli_refuse(&err);
	if (output_save(path, span_of(&bytes), &err) < 0)
		return cli_fail(&err);
	return STATUS_DONE;
}

static int run(int argc, char **argv)
{
	enum {
		ENCODE = OPTION_FIRST_OWN,
		TRACEFS
	};
	static const struct option table[] = {
		COMMON_OPTIONS,
		{ "config", required_argument, NULL, 'c' },
		{ "encode", required_argument, NULL, ENCODE },
		{ "tracefs", required_argument, NULL, TRACEFS },
		{ 0 },
	};
	const char *config_path = NULL, *encoded_path = NULL, *tracefs_path = NULL;
	for (int option;
	     (option = cli_next_option(&check_command, argc, argv, "c:", table)) >= 0;) {
		if (option == 'c')
			config_path = optarg;
		else if (option == ENCODE)
			encoded_path = optarg;
		else
			tracefs_path = optarg;
	}
	if (optind < argc)
		return cli_usage_error(&check_command, "unexpected \"%s\"; a config goes after -c",
				       argv[optind]);
	if (encoded_path && !config_path)
		return cli_usage_error(&check_command, "--encode needs -c");
	if (!config_path)
		return check_system(tracefs_path);

	AUTO(config_file_deinit) struct config_file file;
	struct failure err;
	if (config_file_read(&file, config_path, &err) < 0)
		return cli_refuse(&err);
	if (encoded_path)
		return encode_config(&file, encoded_path);
	return check_config(&file, tracefs_path);
}

const struct command check_command = {
	.name = "check",
	.summary = "Show what this kernel can do, or what is wrong with a config",
	.help = "Usage: traceferry check [-c CONFIG] [OPTION]...\n"
		"Show what this system offers for tracing. With a config, for `record` or for\n"
		"`service`, show its mistakes and what it names that does not exist here. No\n"
		"setting is changed; filters are tested in a temporary instance.\n"
		"\n"
		"  -c, --config FILE  text or binary; - is standard input\n"
		"  --encode FILE      only parse the config, and write it in binary form\n"
		"  --tracefs DIR      where tracefs is, if not under /sys/kernel\n"
		"\n"
		"Exit status: 0 all is well; 1 something is missing here or has no effect;\n"
		"2 the config is invalid.\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry check\n"
		"  echo 'data_sources { config { name: \"linux.ftrace\" } }' | traceferry check -c "
		"-\n",
	.run = run,
};
