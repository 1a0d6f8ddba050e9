// A trace's counters as a table of time, name and value, by RFC 4180.
#pragma once

#include "reader/event.h"

#define CSV_HEADING "time,name,value\n"

// Appends the event's row if it is a counter's value, and else returns false. `scratch` is any
// buffer that the caller keeps.
bool csv_add_counter(struct buffer *out, const struct event *event, struct buffer *scratch);
