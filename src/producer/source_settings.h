// What the user of the program, rather than a session's config, decides about the data sources.
// The producer's core only passes these settings on.
#pragma once

#include <stdbool.h>

struct source_settings {
	const char *tracefs_path; // borrowed; NULL to look in the usual places
	bool allows_probes;	  // consumers may define probes, which can read any memory
	// The consumer is our own, and tells the user of outcomes and losses.
	bool leaves_log_to_consumer;
	bool is_trial; // see trial.h
};
