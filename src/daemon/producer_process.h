// The process of `traceferry producer`.
#pragma once

#include <stdbool.h>

#include "ipc/relay.h"
#include "producer/source_settings.h"

struct producer_process_options {
	struct source_settings source_settings;
	struct relay_options relay;
	const char *name;			       // may be NULL
	const struct source_type *const *source_types; // see producer/producer.h
	bool background;
};

// Runs the built-in data sources until a signal ends the process. False if the process could not
// start, which has been logged.
bool producer_process_run(const struct producer_process_options *options);
