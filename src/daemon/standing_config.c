#include "daemon/standing_config.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "config/unhonoured.h"
#include "output/folder_access.h"
#include "producer/source_types.h"
#include "producer/trial.h"
#include "wire/message.h"

static void report_files(struct plan_set *config)
{
	FOR_EACH(path, config->skipped.items, config->skipped.count)
		log_info("passing over %s, whose name ends in neither .cfg nor .conf", *path);
	FOR_EACH(file, config->files, config->file_count)
		if (*file->error.message)
			strings_addf(&config->problems, "%s; %s", file->error.message,
				     file->is_left_out ? "the file is left out"
						       : "its earlier text stays in force");
	FOR_EACH(problem, config->problems.items, config->problems.count)
		log_error("%s", *problem);
}

int standing_config_load(const struct service_options *options, const struct tracefs *fs,
			 const struct plan_set *old, struct plan_set *config, struct failure *err)
{
	FOR_EACH(path, options->config_paths.items, options->config_paths.count)
		plan_set_add_path(config, *path);
	const struct plan_set_options rules = { .fs = fs,
						.max_buffer_bytes =
							options->settings.max_buffer_bytes,
						.is_limit_given = options->is_limit_given,
						.refuses_probes = !options->allows_probes,
						.old = old };
	if (plan_set_build(config, &rules, err) < 0)
		return -EINVAL;
	report_files(config);

	bool has_folder = !config->plan_count;
	FOR_EACH(place, config->plans, config->plan_count) {
		struct standing_plan *plan = *place;
		unhonoured_log(&plan->config, message_span(plan->message->trace_config),
			       plan->message->name);
		AUTO_CLOSE int folder_fd = folder_access_open(plan->directory, err);
		plan->lacks_folder = folder_fd < 0;
		if (plan->lacks_folder)
			plan->flaw = *err;
		has_folder |= !plan->lacks_folder;
	}
	if (has_folder)
		return 0;
	*err = config->plans[0]->flaw;
	return -EIO;
}

static void note_trigger_flaw(struct standing_plan *plan, const struct outcomes *outcomes)
{
	FOR_EACH(outcome, outcomes->items, outcomes->count) {
		if (outcome->kind != OUTCOME_TRIGGER ||
		    standing_plan_excuses(plan, outcomes, outcome))
			continue;
		AUTO_FREE char *line = outcome_explain(outcome);
		failure_set(&plan->trigger_flaw, 0, "%s", line);
	}
}

int standing_config_find_flaws(const struct service_options *options, const struct plan_set *config,
			       struct failure *err)
{
	const struct source_settings settings = { .tracefs_path = options->tracefs_path,
						  .allows_probes = options->allows_probes };
	int result = config->plan_count ? -EIO : 0;
	FOR_EACH(place, config->plans, config->plan_count) {
		struct standing_plan *plan = *place;
		AUTO(outcomes_deinit) struct outcomes outcomes = { 0 };
		trial_run(builtin_source_types, settings, &plan->config, &outcomes);
		note_trigger_flaw(plan, &outcomes);
		if (standing_plan_check_outcomes(plan, &outcomes, &plan->flaw) == 0 &&
		    !plan->lacks_folder)
			result = 0;
		else
			failure_set(err, 0, "%s: %s", plan->message->name, plan->flaw.message);
	}
	return result;
}

bool standing_config_needs_tracefs(const struct plan_set *config)
{
	FOR_EACH(plan, config->plans, config->plan_count)
		if (!trace_config_has_source(&(*plan)->config, FTRACE_SOURCE))
			return false;
	return config->plan_count;
}
