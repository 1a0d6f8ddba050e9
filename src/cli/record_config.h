// Turns the arguments of `traceferry record` into a config, and checks it against this system.
#pragma once

#include "base/string_list.h"
#include "base/text.h"
#include "cli/probe_target.h"
#include "recorder/oneshot/oneshot.h"

struct record_request {
	const char *config_path, *tracefs_path;
	struct strings events;
	struct probe_requests probes;
	struct strings plots; // EVENT.FIELD
	uint32_t kernel_buffer_kb;
	bool only_command, uses_system, with_libraries;
};

// Also fills in the options that a config decides. Logs what is wrong, and returns an exit status.
int record_config_make(const struct record_request *request, struct trace_config *config,
		       struct oneshot_options *options);
