// Loads the config of `traceferry service -c`, at the start and for each reload.
#pragma once

#include "daemon/service_process.h"
#include "recorder/persistent/plan_set.h"

// Reads options->config_paths into an empty set, and finds out which sessions' folders can be used.
// `fs` is NULL if tracefs is not available, and `old` at the start. Returns -EINVAL for a bad
// config, and another negative errno if no folder can be used.
int standing_config_load(const struct service_options *options, const struct tracefs *fs,
			 const struct plan_set *old, struct plan_set *config, struct failure *err);

// Sets the `flaw` of each plan that the producer's trial shows to be of no use here. Fails if
// all are. Also sets each `trigger_flaw`.
int standing_config_find_flaws(const struct service_options *options, const struct plan_set *config,
			       struct failure *err);

// True if every session of the config has an ftrace source.
bool standing_config_needs_tracefs(const struct plan_set *config);
