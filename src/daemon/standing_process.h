// The process of `traceferry service -c FILE`. It runs the standing sessions itself, and supervises
// the service and the producer as helper processes.
#pragma once

#include "daemon/service_process.h"
#include "recorder/persistent/plan_set.h"

// Runs until a signal ends the process or a helper dies. If the process starts, it takes the
// config and leaves *config empty. `fs` is NULL if tracefs is not available. False if the
// process could not start or a helper failed, which has been logged.
bool standing_process_run(const struct service_options *options, const struct tracefs *fs,
			  struct plan_set *config);
