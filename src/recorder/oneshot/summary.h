// What `record` tells its user, on standard error.
#pragma once

#include "recorder/trace_statistics.h"

// One line, over the last one, on a terminal only. Without `streams` the trace has not been read,
// and only the service's counters are known.
void progress_show(const struct trace_statistics *statistics, uint64_t elapsed_ms,
		   uint64_t file_bytes, bool streams);
void progress_clear(void);

// A warning for each event or setting that was asked for in vain.
void summary_tell_problems(const struct trace_statistics *statistics);
// A warning for each stage that lost something, with its remedy. False if none did.
bool summary_tell_losses(const struct trace_statistics *statistics, bool streams);
