// The counters of a trace, whichever way they were recorded: polled, as track events, or as atrace
// markers of the form C|PID|NAME|VALUE.
#pragma once

#include "base/string_table.h"
#include "reader/event.h"

enum {
	COUNTERS_MAX = 1 << 16 // of the names that are summed up
};

// If the event is a counter's value, sets *value to a signed integer or a real, and replaces
// `name`. The name of a process's counter ends in "(PROCESS PID)".
bool counter_of(const struct event *event, struct buffer *name, struct value *value);

// For a marker or an EVENT_COUNTER: the counter's name without its process.
struct span counter_plain_name(const struct event *event);

struct counter_row {
	char *name;
	uint64_t count;
	struct value first, last, min, max;
	double sum;
};

// A zeroed struct is empty. Until they are sorted, the rows are in the order of `names`.
struct counter_rows {
	struct counter_row *items;
	size_t count;
	bool is_full;
	struct string_table names;
	struct buffer name;
};

void counter_rows_deinit(struct counter_rows *rows);
// Does nothing for an event that is no counter.
void counter_rows_add(struct counter_rows *rows, const struct event *event);
// The system's come first, and then those of processes, each by name.
void counter_rows_sort(struct counter_rows *rows);
