// Finds what a config asks for that does not exist on this system. Nothing is changed. Each finding
// is one sentence, with a suggestion where there is one, and is added to the caller's list.
#pragma once

#include "base/string_list.h"
#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"

// Checks one entry of ftrace_events. Adds a finding and returns false if it matches no event.
bool config_check_event(const struct tracefs *fs, const char *entry, struct strings *findings);

// Checks the events, system calls and probes of every ftrace source.
void config_check_events(const struct trace_config *config, const struct tracefs *fs,
			 struct strings *findings);

// Checks the data sources against the names that producers have registered. Returns how many of the
// config's sources are among them.
size_t config_check_sources(const struct trace_config *config, const struct strings *registered,
			    struct strings *findings);

// True if the legacy_config of any data source has a probe, or names a file of probes.
bool config_defines_probes(const struct trace_config *config);
