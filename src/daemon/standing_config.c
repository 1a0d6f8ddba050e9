#include "daemon/standing_config.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "config/options.h"
#include "config/unhonoured.h"
#include "output/trace_folder.h"
#include "producer/source_types.h"
#include "producer/trial.h"
#include "recorder/config_builder.h"
#include "wire/message.h"

static bool defines_probes(const struct trace_config *config)
{
	FOR_EACH(source, config->sources, config->source_count) {
		AUTO_MESSAGE Pb__Options *options = NULL;
		struct failure ignored;
		if (options_parse_source(source->config, &options, &ignored) < 0)
			continue;
		if (options->n_probe || options->n_saved_probes || options->n_resolved_probe)
			return true;
	}
	return false;
}

int standing_config_load(const struct service_options *options, const struct tracefs *fs,
			 struct standing_plan **out, struct failure *err)
{
	AUTO(config_file_deinit) struct config_file file;
	AUTO(standing_plans_destroy) struct standing_plan *plans = NULL;
	if (config_file_read(&file, options->config_path, err) < 0 ||
	    standing_plans_create(&plans, &file, fs, options->settings.max_buffer_bytes, err) < 0)
		return -EINVAL;
	FOR_EACH_LINKED(plan, plans) {
		if (!options->allows_probes && defines_probes(&plan->config))
			return refuse(err, "session \"%s\" has probes, which take --allow-probes",
				      plan->message->name);
		unhonoured_log(&plan->config, message_span(plan->message->trace_config),
			       plan->message->name);
		AUTO_CLOSE int folder_fd = trace_folder_open(plan->directory, err);
		if (folder_fd < 0)
			return folder_fd;
	}
	*out = TAKE_PTR(plans);
	return 0;
}

int standing_config_find_flaws(const struct service_options *options, struct standing_plan *plans,
			       struct failure *err)
{
	const struct source_settings settings = { .tracefs_path = options->tracefs_path,
						  .allows_probes = options->allows_probes };
	int result = -EINVAL;
	FOR_EACH_LINKED(plan, plans) {
		AUTO(outcomes_deinit) struct outcomes outcomes = { 0 };
		trial_run(builtin_source_types, settings, &plan->config, &outcomes);
		if (standing_plan_check_outcomes(plan, &outcomes, &plan->flaw) == 0)
			result = 0;
		else
			failure_set(err, 0, "%s: %s", plan->message->name, plan->flaw.message);
	}
	return result;
}

bool standing_config_needs_tracefs(const struct standing_plan *plans)
{
	FOR_EACH_LINKED(plan, plans)
		if (trace_config_has_source(&plan->config, FTRACE_SOURCE))
			return true;
	return false;
}
