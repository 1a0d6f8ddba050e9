// Turns the arguments of `traceferry record` into a config, and checks it against this system.
#pragma once

#include "base/string_list.h"
#include "base/text.h"
#include "cli/record_timeline.h"
#include "recorder/oneshot/oneshot.h"

// The arguments that shape the config. The two paths are borrowed, and may be NULL.
struct record_request {
	const char *config_path, *tracefs_path;
	struct strings events;
	struct timeline_request timeline;
	struct strings stack_events;
	uint32_t profile_hz, stack_kb; // 0 unless given
	bool wants_logs;
	bool off_cpu;
	struct strings stop_triggers;
	uint32_t kernel_buffer_kb;
	bool only_command, uses_system;
};

static inline bool record_request_has_stacks(const struct record_request *request)
{
	return request->profile_hz || request->stack_events.count || request->off_cpu;
}

// Fills `config`, which starts zeroed and needs trace_config_deinit whatever the outcome. Reads the
// workload and the two times from `options`, and sets the members that a config decides: streaming,
// compression, the size limit, the producer and what is required. Logs what is wrong, and returns
// an exit status.
int record_config_make(const struct record_request *request, struct trace_config *config,
		       struct oneshot_options *options);
