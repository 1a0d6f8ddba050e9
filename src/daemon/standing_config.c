#include "daemon/standing_config.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "output/trace_folder.h"
#include "recorder/config_check.h"

// An unknown event is only a warning, since the other events are still recorded. An unknown
// kernel_event is a failure, since a flight recorder whose trigger cannot fire is of no use.
static int check_events(const struct standing_plan *plan, const struct tracefs *fs,
			struct failure *err)
{
	AUTO(strings_deinit) struct strings findings = { 0 };
	const Pb__StandingSession__FlightRecorder *recorder = plan->message->flight_recorder;
	if (recorder) {
		FOR_EACH(event, recorder->kernel_event, recorder->n_kernel_event)
			if (!config_check_event(fs, *event, &findings))
				return refuse(err, "session \"%s\": kernel_event: %s",
					      plan->message->name, findings.items[0]);
	}
	config_check_events(&plan->config, fs, &findings);
	FOR_EACH(finding, findings.items, findings.count)
		log_warning("session \"%s\": %s", plan->message->name, *finding);
	return 0;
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
		if (!options->allows_probes && config_defines_probes(&plan->config))
			return refuse(err, "session \"%s\" has probes, which take --allow-probes",
				      plan->message->name);
		if (fs && check_events(plan, fs, err) < 0)
			return -EINVAL;
		AUTO_CLOSE int folder_fd = trace_folder_open(plan->directory, err);
		if (folder_fd < 0)
			return folder_fd;
	}
	*out = TAKE_PTR(plans);
	return 0;
}

bool standing_config_needs_tracefs(const struct standing_plan *plans)
{
	FOR_EACH_LINKED(plan, plans)
		if (plan->instances.count)
			return true;
	return false;
}
