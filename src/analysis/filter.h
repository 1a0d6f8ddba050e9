// Chooses events by name, thread, CPU and time.
#pragma once

#include "base/file.h"
#include "base/string_list.h"
#include "reader/event.h"

struct time_bound {
	bool is_set, is_relative; // to the first event
	uint64_t time;
};

// A zeroed struct lets all through.
struct event_filter {
	struct strings patterns;
	struct numbers pids, cpus;
	struct time_bound from, to;

	bool has_start;
	uint64_t start;
	struct buffer verdicts; // by a type's index; 0 until it is known
	struct buffer name;
};

void event_filter_deinit(struct event_filter *filter);

// Seconds, with up to nine decimals, and a + before them for a relative time.
bool time_bound_parse(struct time_bound *bound, const char *text);
// Adds the numbers of a list such as 0,2-3.
bool numbers_parse(struct numbers *numbers, const char *text);

enum filter_verdict {
	FILTER_KEEP,
	FILTER_SKIP,
	FILTER_HIDDEN_LOSS, // a loss that is skipped, though it may have held wanted events
	FILTER_STOP,	    // this event and all after it are too late
};

enum filter_verdict event_filter_judge(struct event_filter *filter, const struct event *event);
