// Loads the config of `traceferry service -c`, at the start and for each reload.
#pragma once

#include "daemon/service_process.h"
#include "recorder/persistent/standing_plan.h"

// Reads options->config_path, checks its sessions against the options, and makes
// sure that their folders can be used. `fs` is NULL if tracefs is not available. The caller owns
// the list in *out. Returns -EINVAL for a bad config, and another negative errno for a folder.
int standing_config_load(const struct service_options *options, const struct tracefs *fs,
			 struct standing_plan **out, struct failure *err);

// Sets the `flaw` of each plan that the producer's trial shows to be of no use here. Fails if
// all are.
int standing_config_find_flaws(const struct service_options *options, struct standing_plan *plans,
			       struct failure *err);

bool standing_config_needs_tracefs(const struct standing_plan *plans);
