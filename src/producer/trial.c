#include "producer/trial.h"

#include "producer/sources.h"
#include "wire/message.h"

void trial_run(const struct source_type *const *types, struct source_settings settings,
	       const struct trace_config *config, struct outcomes *outcomes)
{
	struct source_host host;
	settings.is_trial = settings.leaves_log_to_consumer = true;
	sources_init(&host, NULL, types, &settings);
	FOR_EACH(entry, config->sources, config->source_count) {
		AUTO_MESSAGE Pb__DataSourceConfig *message = pb__data_source_config__unpack(
			NULL, entry->config.size, entry->config.data);
		if (message)
			sources_try(&host, message, outcomes);
	}
	sources_deinit(&host);
}
