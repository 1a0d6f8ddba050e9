// Presents a service's TracingServiceState, joined with its recorder's StatusResponse, which may be
// empty. Each appends whole lines, in which no peer's text can act on a terminal.
#pragma once

#include "base/span.h"

void status_report_text(struct span state, struct span standing, struct buffer *out);
void status_report_json(struct span state, struct span standing, struct buffer *out);
