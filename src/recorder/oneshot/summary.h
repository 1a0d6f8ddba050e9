// What `record` tells its user, on standard error.
#pragma once

#include "recorder/trace_statistics.h"

// Shows one line in place of the last, if standard error is a terminal. Unless `is_streaming`, the
// trace has not been read yet, and only the service's counters are known.
void summary_show_progress(const struct trace_statistics *statistics, uint64_t elapsed_ms,
			   uint64_t file_bytes, bool is_streaming);
void summary_clear_progress(void);

// Warns of each source, event or setting that the producer could not honour.
void summary_log_problems(const struct trace_statistics *statistics);
// Warns of each stage that lost data, and names a remedy. False if nothing was lost.
bool summary_log_losses(const struct trace_statistics *statistics, bool is_streaming);
