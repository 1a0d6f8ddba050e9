// The string rules of a trace_filter. The first rule that matches a string decides: it overwrites
// the groups of its pattern, or leaves the string as it is.
#pragma once

#include "base/failure.h"
#include "trace_config.pb-c.h"

struct redaction {
	struct redaction_rule *rules;
	size_t count;
};

// Whatever the outcome, redaction_deinit must follow.
int redaction_init(struct redaction *redaction, const Pb__TraceConfig__TraceFilter *filter,
		   struct failure *err);
void redaction_deinit(struct redaction *redaction);

// Works in place, and keeps the string's size. If a search has to be given up, the whole string is
// overwritten.
void redaction_apply(const struct redaction *redaction, uint8_t *text, size_t size,
		     uint32_t semantic_type);
