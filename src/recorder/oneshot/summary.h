// What `record` tells its user.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/account.h"
#include "base/span.h"

struct summary_figures {
	const struct account *account; // of what has been written
	uint64_t elapsed_ms, file_bytes;
};

// True if standard error is a terminal, and so can show a line of progress.
bool summary_has_progress(void);
// Shows that line in place of the last. While the trace is not being read, `stats` has the
// service's TraceStats, which are then all that is known.
void summary_show_progress(const struct summary_figures *figures, struct span stats);
void summary_clear_progress(void);

// Warns of the outcomes that are not in `told`, and adds them to it.
void summary_log_outcomes(const struct outcomes *outcomes, struct outcomes *told);
// Warns of each loss and doubt, and says what was recorded.
void summary_log(const struct summary_figures *figures, const struct verdict *verdict,
		 const char *file_name);
// Appends the same as one JSON object, on a line.
void summary_append_json(const struct summary_figures *figures, const struct verdict *verdict,
			 const char *path, struct buffer *out);
