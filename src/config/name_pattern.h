// The regular expressions by which a config picks producers. They must match the whole name.
// The syntax is POSIX's extended one, with \d, \w, \s, their capitals and (?: from Perfetto's.
// Any text is safe input: a match takes at most NAME_PATTERN_MAX_STEPS for each byte of the name.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/failure.h"

enum {
	NAME_PATTERN_MAX_SIZE = 1024,
	// About one for each character and operator, once counts are written out.
	NAME_PATTERN_MAX_STEPS = 4096,
	NAME_PATTERN_MAX_WORK = 1 << 18, // the steps of all the patterns of one config
};

// Checks the pattern, and adds its steps to *work, which starts at 0 for each config. Returns
// -EINVAL for bad syntax, or if a limit is passed.
int name_pattern_check(const char *pattern, size_t *work, struct failure *err);
bool name_pattern_matches(const char *pattern, const char *name); // false for a bad pattern
