// Names the fields of a config that traceferry accepts and then does not act on.
//
// The .proto files declare the fields that we act on. So any other field is named, also one that
// config_fields.tsv does not know, unless unhonoured.c lists it as needing no action.
#pragma once

#include "base/string_list.h"
#include "config/trace_config.h"

// Adds a sentence for each such field, unless the list already has that sentence. A known field
// that is 0 or false asks for nothing. The settings of other producers' data sources are left to
// those producers.
//
// `given` is the TraceConfig as the user wrote it, and `config` what the recorder has made of that.
void unhonoured_fields(const struct trace_config *config, struct span given,
		       struct strings *findings);
// Warns of each, after `subject`.
void unhonoured_log(const struct trace_config *config, struct span given, const char *subject);
