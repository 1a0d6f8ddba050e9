// Turns the patterns and categories that users write into the events that an instance has.
// Events are listed as "GROUP/NAME".
#pragma once

#include <stdbool.h>

#include "base/string_list.h"
#include "ftrace/control/tracefs.h"

// A pattern is GROUP/NAME, GROUP:NAME or NAME, and each part may be a glob.
bool selection_matches(const char *pattern, const char *group, const char *name);

// The same for an event that is given as GROUP/NAME.
bool selection_matches_event(const char *pattern, const char *event);

// Adds the events that a pattern matches. False if there are none.
bool selection_add_pattern(const struct tracefs *fs, const char *pattern, struct strings *events);

// Adds the kernel events of an atrace category. Those that this kernel lacks are no error. False if
// no kernel has events of that category.
bool selection_add_category(const struct tracefs *fs, const char *category, struct strings *events);

// Takes "PATTERN if FILTER" apart. The caller frees the pattern. The filter points into the text,
// or is NULL if there is none.
char *selection_split_filter(const char *text, const char **filter);

// Says why a pattern matches nothing, and what was most likely meant. That lists all of the
// kernel's events, which is slow; with NULL for `fs` it is left out. The caller frees the result.
char *selection_explain_missing(const struct tracefs *fs, const char *pattern);
