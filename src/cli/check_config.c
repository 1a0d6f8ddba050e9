#include "cli/check_config.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/nearest.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "config/unhonoured.h"
#include "output/output.h"
#include "producer/source_types.h"
#include "producer/trial.h"
#include "recorder/config_builder.h"
#include "recorder/offered_sources.h"
#include "recorder/persistent/plan_set.h"
#include "wire/message.h"

// What configs are checked against, and what has been found.
struct checker {
	const struct tracefs *fs;  // NULL if there is none
	bool is_on_device;	   // false on a build host, whose memory and service do not count
	struct strings registered; // the names of the data sources that exist
	struct strings errors;	   // each makes a file invalid
	// Three lists of one length: each finding has a file, and a session's name or "".
	struct strings files, sessions, findings;
	bool uses_ftrace; // one of the configs has an ftrace source
};

static void checker_deinit(struct checker *checker)
{
	strings_deinit(&checker->registered);
	strings_deinit(&checker->errors);
	strings_deinit(&checker->files);
	strings_deinit(&checker->sessions);
	strings_deinit(&checker->findings);
}

// `plan` is NULL for a config of `record`.
static void try_sources(struct checker *checker, const struct trace_config *config,
			const struct standing_plan *plan)
{
	const struct source_settings settings = { .tracefs_path = checker->fs->path,
						  .allows_probes = true };
	AUTO(outcomes_deinit) struct outcomes outcomes = { 0 };
	trial_run(builtin_source_types, settings, config, &outcomes);
	FOR_EACH(outcome, outcomes.items, outcomes.count)
		if (!plan || !standing_plan_excuses(plan, &outcomes, outcome))
			*APPEND(checker->findings.items, checker->findings.count) =
				outcome_explain(outcome);
}

// Events of the group "ftrace" cannot be triggers, which is known without a kernel.
static void check_trigger_events(struct checker *checker, char *const *events, size_t count)
{
	FOR_EACH(event, events, count)
		if (text_after(*event, "ftrace/") || text_after(*event, "ftrace:"))
			strings_addf(
				&checker->findings,
				"not recorded: trigger on %s (it cannot be enabled in an instance)",
				*event);
}

// A board may have data sources that a build host lacks. So there, an unknown source is reported
// only if the config has a name that is nearly one of ours.
static bool misspells_a_source(const struct checker *checker, const struct trace_config *config)
{
	enum {
		MAX_TYPO_EDITS = 2
	};
	FOR_EACH(source, config->sources, config->source_count) {
		struct nearest nearest = { .wanted = source->name };
		FOR_EACH(name, checker->registered.items, checker->registered.count)
			nearest_consider(&nearest, *name);
		if (nearest.distance && nearest.distance <= MAX_TYPO_EDITS)
			return true;
	}
	return false;
}

static void collect_findings(struct checker *checker, const char *file,
			     const struct trace_config *config, struct span given,
			     const struct standing_plan *plan)
{
	AUTO(strings_deinit) struct strings ignored = { 0 };
	if (checker->is_on_device || misspells_a_source(checker, config))
		offered_sources_check(config, &checker->registered, &checker->findings);
	unhonoured_fields(config, given, &ignored);
	FOR_EACH(text, ignored.items, ignored.count)
		strings_add(&checker->findings, *text);
	checker->uses_ftrace |= trace_config_has_source(config, FTRACE_SOURCE);
	const Pb__StandingSession__FlightRecorder *recorder =
		plan ? plan->message->flight_recorder : NULL;
	if (checker->fs) {
		try_sources(checker, config, plan);
	} else if (recorder) {
		check_trigger_events(checker, recorder->kernel_event, recorder->n_kernel_event);
		check_trigger_events(checker, recorder->optional_kernel_event,
				     recorder->n_optional_kernel_event);
	}
	while (checker->files.count < checker->findings.count) {
		strings_add(&checker->files, file);
		strings_add(&checker->sessions, or_empty(config->message->unique_session_name));
	}
}

static void check_standing(struct checker *checker, struct plan_set *set)
{
	const struct plan_set_options options = {
		.fs = checker->fs,
		.max_buffer_bytes = checker->is_on_device ? default_buffer_limit() : UINT64_MAX
	};
	struct failure err;
	int result = plan_set_build(set, &options, &err);
	FOR_EACH(path, set->skipped.items, set->skipped.count)
		log_info("passing over %s, whose name ends in neither .cfg nor .conf", *path);
	FOR_EACH(file, set->files, set->file_count)
		if (*file->error.message)
			strings_add(&checker->errors, file->error.message);
	if (result < 0 && !strings_contain(&checker->errors, err.message))
		strings_add(&checker->errors, err.message);
	if (result < 0)
		return;
	FOR_EACH(plan, set->plans, set->plan_count)
		collect_findings(checker, (*plan)->file, &(*plan)->config,
				 message_span((*plan)->message->trace_config), *plan);
}

// Checks a config for `record -c`, with the defaults that `record` adds. Fails if it is invalid.
static int check_trace_config(struct checker *checker, const struct config_file *file,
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
	collect_findings(checker, file->name, &config, span_of(&given), NULL);
	return 0;
}

// After a standing config, all further paths belong to it, as they would for `service`.
static void check_path(struct checker *checker, const char *path, struct plan_set *set)
{
	struct stat status;
	if (text_ends_with(path, "/") || (stat(path, &status) == 0 && S_ISDIR(status.st_mode))) {
		plan_set_add_path(set, path);
		return;
	}
	AUTO(config_file_deinit) struct config_file file;
	struct failure err;
	int result = config_file_read(&file, path, &err);
	if (result == 0 && (set->file_count || set->has_folder || config_file_is_standing(&file)))
		plan_set_add_file(set, &file);
	else if (result < 0 || check_trace_config(checker, &file, &err) < 0)
		strings_add(&checker->errors, err.message);
}

static void print_json(const struct checker *checker)
{
	AUTO(buffer_deinit) struct buffer json = { 0 };
	json_open(&json, NULL, '{');
	json_uint(&json, "version", CHECK_JSON_VERSION);
	json_bool(&json, "valid", !checker->errors.count);
	json_string(&json, "tracefs", checker->fs ? checker->fs->path : NULL);
	json_strings(&json, "errors", &checker->errors);
	json_open(&json, "findings", '[');
	for (size_t i = 0; i < checker->findings.count; i++) {
		const char *session = checker->sessions.items[i];
		json_open(&json, NULL, '{');
		json_string(&json, "file", checker->files.items[i]);
		json_string(&json, "session", *session ? session : NULL);
		json_string(&json, "text", checker->findings.items[i]);
		json_close(&json, '}');
	}
	printf("%s]}\n", buffer_text(&json));
}

static void print_text(const struct checker *checker, const struct strings *paths)
{
	FOR_EACH(error, checker->errors.items, checker->errors.count)
		log_error("%s", *error);
	for (size_t i = 0; i < checker->findings.count; i++) {
		const char *file = checker->files.items[i], *session = checker->sessions.items[i];
		if (*session)
			cli_print("%s: session \"%s\": %s", file, session,
				  checker->findings.items[i]);
		else
			cli_print("%s: %s", file, checker->findings.items[i]);
	}
	if (checker->errors.count || checker->findings.count)
		return;
	const char *rest = checker->is_on_device ? ", and all that it names exists here"
						 : ", and the saved formats have all its events";
	if (!checker->fs)
		rest = checker->uses_ftrace ? "; without tracefs, its events were not looked up"
					    : "";
	FOR_EACH(path, paths->items, paths->count)
		cli_print("%s is valid%s", text_equal(*path, "-") ? "standard input" : *path, rest);
}

int check_configs(const struct check_request *request)
{
	AUTO(tracefs_close) struct tracefs fs = { .fd = -1 };
	AUTO(checker_deinit) struct checker checker = { 0 };
	struct failure err;
	if (!request->ignores_kernel &&
	    cli_open_tracefs(&fs, request->tracefs_path, false, &err) == 0)
		checker.fs = &fs;
	else if (request->tracefs_path)
		return cli_fail(&err);
	checker.is_on_device = checker.fs && !tracefs_is_saved(&fs);
	producer_list_sources(&checker.registered);
	// If no service is running, our own producer's sources are all that there is.
	if (checker.is_on_device)
		ask_registered_sources(&checker.registered, &err);

	AUTO(plan_set_deinit) struct plan_set set = { 0 };
	FOR_EACH(path, request->paths->items, request->paths->count)
		check_path(&checker, *path, &set);
	if (set.file_count || set.has_folder)
		check_standing(&checker, &set);
	if (request->as_json)
		print_json(&checker);
	else
		print_text(&checker, request->paths);
	if (checker.errors.count)
		return STATUS_USAGE;
	return checker.findings.count ? STATUS_FAILED : STATUS_DONE;
}

static int encode_standing(struct config_file *file, struct buffer *bytes, struct failure *err)
{
	if (config_file_to_standing(file, bytes, err) < 0)
		return -EINVAL;
	AUTO(plan_set_deinit) struct plan_set set = { 0 };
	plan_set_add_file(&set, file);
	set.has_folder = true; // so a file with only settings is valid too
	return plan_set_build(&set, &(struct plan_set_options){ .max_buffer_bytes = UINT64_MAX },
			      err);
}

int check_and_encode(const char *path, const char *encoded_path)
{
	AUTO(config_file_deinit) struct config_file file;
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	struct failure err;
	int result = config_file_read(&file, path, &err);
	if (result == 0)
		result = config_file_is_standing(&file)
				 ? encode_standing(&file, &bytes, &err)
				 : config_file_to_trace_config(&file, &bytes, &err);
	if (result < 0)
		return cli_refuse(&err);
	return output_save(encoded_path, span_of(&bytes), &err) < 0 ? cli_fail(&err) : STATUS_DONE;
}
