// What `record` tells its user, on standard error.
#pragma once

#include "recorder/trace_statistics.h"

// One line, over the last one, on a terminal only. Without `streams` the trace has not been read,
// and only the service's counters are known.
void summary_show_progress(const struct trace_statistics *statistics, uint64_t elapsed_ms,
			   uint64_t file_bytes, bool is_streaming);
void summary_clear_progress(void);

// A warning for each event or setting that was asked for in vain.
void summary_log_problems(const struct trace_statistics *statistics);
// A warning for each stage that lost something, with its remedy. False if none did.
bool summary_log_losses(const struct trace_statistics *statistics, bool is_streaming);
