// Finds out what would become of a config's data sources here, by running their own setup as a
// trial. Nothing is recorded, and nothing that another tracer uses is changed.
#pragma once

#include "account/outcome.h"
#include "config/trace_config.h"
#include "producer/source_settings.h"

struct source_type;

// `types` ends with NULL. Sources of other names are left alone.
void trial_run(const struct source_type *const *types, struct source_settings settings,
	       const struct trace_config *config, struct outcomes *outcomes);
