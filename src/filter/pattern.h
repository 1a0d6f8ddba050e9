// The regular expressions of string redaction, by PCRE2, which is loaded on first use. The build
// picks pattern.c or pattern_absent.c.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "base/span.h"

struct pattern;

// With `is_whole`, only the whole of a text can match.
int pattern_create(struct pattern **out, const char *expression, bool is_whole,
		   struct failure *err);
void pattern_destroy(struct pattern *pattern); // accepts NULL

// Looks for the first match from `offset` on. Returns 0 if there is none, and a negative number if
// the search had to be given up. Otherwise *bounds has that many pairs of a start and an end, until
// the next call: of the match, and then of its groups. An unused group has two equal bounds.
int pattern_match(struct pattern *pattern, struct span text, size_t offset, const size_t **bounds);
