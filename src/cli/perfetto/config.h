// The TraceConfig that Perfetto's client would send for a command line.
#pragma once

#include "base/failure.h"
#include "base/span.h"
#include "cli/perfetto/options.h"

// Appends the binary form.
int perfetto_config_make(const struct perfetto_options *options, struct buffer *out,
			 struct failure *err);

// A random wait within the config's cmd_trace_start_delay, or 0.
uint32_t perfetto_config_delay_ms(struct span config);
