// Turns the settings of a flight recorder into parts of a TraceConfig, for a standing session and
// for `record --stop-on`.
#pragma once

#include "config/trace_config.h"
#include "recorder/config_builder.h"

// Appends the triggers to `base`, and adds them to `options`, which becomes the builder's. Decides
// whether the events stay in the kernel. All else of the builder must be set; `name` is the
// session's, and `has_counters` says that the caller will add sources that poll.
int flight_config_add(const Pb__StandingSession__FlightRecorder *recorder, const char *name,
		      bool has_counters, struct buffer *base, Pb__Options *options,
		      struct config_builder *builder, struct failure *err);

// Appends a CloneSessionRequest for the session's last `age_ms`, or with 0 for all of it.
void flight_config_write_clone_request(const struct trace_config *config, uint64_t age_ms,
				       struct buffer *out);
