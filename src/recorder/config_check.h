// Finds what a config asks for that does not exist here. Each finding is a sentence, with a
// suggestion where there is one.
#pragma once

#include "base/string_list.h"
#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"

// An entry of ftrace_events. False if it matches nothing.
bool config_check_event(const struct tracefs *fs, const char *entry, struct strings *findings);
void config_check_events(const struct trace_config *config, const struct tracefs *fs,
			 struct strings *findings);
bool config_defines_probes(const struct trace_config *config);
// Returns how many of the config's data sources are on offer.
size_t config_check_sources(const struct trace_config *config, const struct strings *offered,
			    struct strings *findings);
