// The data sources that a standing session's `counters` stand for.
#pragma once

#include "base/buffer.h"
#include "standing.pb-c.h"

// Appends them to a TraceConfig. They write to its first buffer.
void counter_sources_add(const Pb__StandingSession *session, struct buffer *config);
