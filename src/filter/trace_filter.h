// A config's trace_filter, which takes out of each packet the fields that it does not list, and
// redacts strings. It is a privacy boundary: whatever is in doubt is left out.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "base/span.h"

// Its users share the memory of its searches, so it must not be used inside a worker's wait.
struct trace_filter;

// Takes a TraceConfig.TraceFilter.
int trace_filter_create(struct trace_filter **out, struct span message, struct failure *err);
// These two count references, and accept NULL.
struct trace_filter *trace_filter_share(struct trace_filter *filter);
void trace_filter_release(struct trace_filter *filter);

struct span trace_filter_message(const struct trace_filter *filter);

// Appends what may pass of a TracePacket, which is never larger than the packet. Any bytes are safe
// input. If they are malformed, or nested too deeply, it appends nothing and returns false.
bool trace_filter_packet(const struct trace_filter *filter, struct span packet, struct buffer *out);
