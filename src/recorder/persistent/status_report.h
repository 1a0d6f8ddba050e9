// The output of `traceferry status`, as text or as JSON.
#pragma once

#include "base/span.h"
#include "base/string_list.h"

// `state` is the service's TracingServiceState. `standing` is the StatusResponse of its recorder
// port, and may be empty. Both functions append whole lines. Text that comes from a peer is
// escaped, so that it cannot act on a terminal.
void status_report_text(struct span state, struct span standing, struct buffer *out);
void status_report_json(struct span state, struct span standing, struct buffer *out);

// Adds a sentence for each thing that `status --check` fails for.
void status_report_problems(struct span standing, struct strings *problems);
