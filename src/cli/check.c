// traceferry check
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "ftrace/control/selection.h"
#include "output/output.h"
#include "producer/source_types.h"
#include "recorder/config_builder.h"
#include "recorder/config_check.h"
#include "recorder/persistent/standing_plan.h"
#include "trace_numbers.h"
#include "wire/deflate_sink.h"
#include "wire/reader.h"

static void print_features(const struct tracefs *fs)
{
	static const struct {
		const char *name, *path, *word, *remedy;
	} features[] = {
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
		AUTO_FREE char *text =
			feature->word ? file_text(fs->fd, "%s", feature->path) : NULL;
		bool is_there = feature->word ? text && strstr(text, feature->word)
					      : file_exists(fs->fd, feature->path);
		cli_print("%-18s%s%s", feature->name, is_there ? "yes" : "no; it needs ",
			  is_there ? "" : feature->remedy);
	}
}

static int check_system(const char *tracefs_path)
{
	struct utsname system;
	if (uname(&system) == 0)
		cli_print("%-18s%s on %s", "Kernel", system.release, system.machine);
	cli_print("%-18s%s", "Compression",
		  deflate_is_built_in ? "yes" : "no; it needs a build with zlib");

	AUTO(buffer_deinit) struct buffer state = { 0 };
	struct failure err;
	int result = ask_service_state(&state, &err);
	AUTO_FREE char *version =
		wire_get_string(span_of(&state), TRACING_SERVICE_STATE_TRACING_SERVICE_VERSION);
	cli_print("%-18s%s", "Running service",
		  result == 0	      ? version
		  : result == -ENOENT ? "none; `record` needs none"
				      : err.message);

	AUTO(tracefs_close) struct tracefs fs;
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

struct survey {
	const struct tracefs *fs; // NULL if it cannot be read
	struct strings offered, findings;
	bool wants_ftrace;
};

static void survey_config(struct survey *survey, const struct trace_config *config)
{
	struct failure err;
	if (trace_config_check_honoured(config, &err) < 0)
		strings_add(&survey->findings, err.message);
	config_check_sources(config, &survey->offered, &survey->findings);
	survey->wants_ftrace |= trace_config_has_source(config, FTRACE_SOURCE);
	if (survey->fs)
		config_check_events(config, survey->fs, &survey->findings);
}

static int survey_file(struct survey *survey, const struct config_file *file, struct failure *err)
{
	if (config_file_is_standing(file)) {
		AUTO(standing_plans_destroy) struct standing_plan *plans = NULL;
		int result = standing_plans_create(&plans, file, survey->fs, default_buffer_limit(),
						   err);
		FOR_EACH_LINKED(plan, plans)
			survey_config(survey, &plan->config);
		return result;
	}
	AUTO(buffer_deinit) struct buffer given = { 0 };
	AUTO(buffer_deinit) struct buffer built = { 0 };
	AUTO(trace_config_deinit) struct trace_config config = { 0 };
	if (config_file_to_trace_config(file, &given, err) < 0)
		return -EINVAL;
	if (config_builder_build(
		    &(struct config_builder){ .base = span_of(&given), .fs = survey->fs }, &built,
		    NULL, err) < 0 ||
	    trace_config_init(&config, span_of(&built), err) < 0) {
		failure_add_context(err, "%s", file->name);
		return -EINVAL;
	}
	survey_config(survey, &config);
	return 0;
}

static int check_config(const struct config_file *file, const char *tracefs_path)
{
	AUTO(tracefs_close) struct tracefs fs;
	struct failure err, tracefs_err;
	struct survey survey = { .fs = cli_open_tracefs(&fs, tracefs_path, false, &tracefs_err) == 0
					       ? &fs
					       : NULL };
	producer_list_sources(&survey.offered);
	ask_offered_sources(&survey.offered, &err); // without a service, ours are all there is

	int status = survey_file(&survey, file, &err) < 0 ? cli_refuse(&err) : STATUS_DONE;
	if (survey.wants_ftrace && !survey.fs)
		strings_addf(&survey.findings, "its events cannot be checked: %s",
			     tracefs_err.message);
	if (status == STATUS_DONE) {
		FOR_EACH(finding, survey.findings.items, survey.findings.count)
			cli_print("%s: %s", file->name, *finding);
		if (!survey.findings.count)
			cli_print("%s is valid, and all that it names exists here", file->name);
		status = survey.findings.count ? STATUS_FAILED : STATUS_DONE;
	}
	strings_deinit(&survey.offered);
	strings_deinit(&survey.findings);
	return status;
}

static int encode_config(const struct config_file *file, const char *path)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	struct failure err;
	if ((config_file_is_standing(file) ? config_file_to_standing
					   : config_file_to_trace_config)(file, &bytes, &err) < 0)
		return cli_refuse(&err);
	return output_save(path, span_of(&bytes), &err) < 0 ? cli_fail(&err) : STATUS_DONE;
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
	for (int option; (option = cli_next_option(&check_command, argc, argv, "c:", table)) >= 0;)
		*(option == 'c'	     ? &config_path
		  : option == ENCODE ? &encoded_path
				     : &tracefs_path) = optarg;
	if (optind < argc)
		return cli_usage_error(&check_command, "unexpected \"%s\"; a config goes after -c",
				       argv[optind]);
	if (!config_path)
		return encoded_path ? cli_usage_error(&check_command, "--encode needs -c")
				    : check_system(tracefs_path);

	AUTO(config_file_deinit) struct config_file file;
	struct failure err;
	if (config_file_read(&file, config_path, &err) < 0)
		return cli_refuse(&err);
	return encoded_path ? encode_config(&file, encoded_path)
			    : check_config(&file, tracefs_path);
}

const struct command check_command = {
	.name = "check",
	.summary = "Show what this kernel can do, or what is wrong with a config",
	.help = "Usage: traceferry check [-c CONFIG] [OPTION]...\n"
		"Show what this system offers for tracing. With a config, for `record` or for\n"
		"`service`, show its mistakes and what it names that does not exist here. Nothing\n"
		"is changed.\n"
		"\n"
		"  -c, --config FILE  text or binary; - is standard input\n"
		"  --encode FILE      only parse the config, and write it in binary form\n"
		"  --tracefs DIR      where tracefs is, if not under /sys/kernel\n"
		"\n"
		"Exit status: 0 all is well; 1 something is missing here; 2 the config is "
		"invalid.\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry check\n"
		"  echo 'data_sources { config { name: \"linux.ftrace\" } }' | traceferry check -c "
		"-\n",
	.run = run,
};
