// Chooses events by name, thread, CPU and time.
#pragma once

#include "base/file.h"
#include "base/string_list.h"
#include "reader/event.h"

struct time_bound {
	bool is_set;
	bool is_relative; // to the first event
	uint64_t time;
};

// The caller sets the first group of members. A zeroed struct lets every event through.
struct event_filter {
	struct strings patterns;
	struct numbers pids, cpus;
	struct time_bound from, to;

	bool has_start;
	uint64_t start;	       // the time of the first event
	struct buffer matches; // for each event type's index, a byte: whether the patterns match it
	struct buffer name;    // a track event's name, with a NUL
};

void event_filter_deinit(struct event_filter *filter);

// Parses seconds, with up to nine decimals, and with a + before them for a relative time.
bool time_bound_parse(struct time_bound *bound, const char *text);
// Adds the numbers of a list such as 0,2-3. Returns false for bad syntax, or past 4096 numbers.
bool numbers_parse(struct numbers *numbers, const char *text);

enum filter_verdict {
	FILTER_KEEP,
	FILTER_SKIP,
	FILTER_HIDDEN_LOSS, // a loss that is skipped, though it may have held wanted events
	FILTER_STOP,	    // this event and all after it are too late
};

// Events must come in the order of their times.
enum filter_verdict event_filter_apply(struct event_filter *filter, const struct event *event);
