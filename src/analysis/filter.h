// Chooses events by name, thread, CPU and time.
#pragma once

#include "base/file.h"
#include "base/string_list.h"
#include "reader/facts.h"

struct time_bound {
	bool is_set;
	bool is_relative; // to the first event
	uint64_t time;
};

// The caller sets the first group of members. A zeroed struct lets every event through.
struct event_filter {
	struct strings patterns;
	struct numbers pids, cpus;
	struct strings names; // of threads or processes, which count like `pids`
	const char *thread;   // the name or the id of one thread; borrowed, and may be NULL
	struct time_bound from, to;

	const struct machine *timeline; // of the latest event; each has a first event of its own
	bool lacks_times;		// there are bounds, and the events have only ticks
	bool has_start;
	uint64_t start;		      // the time of the first event
	bool has_met_thread;	      // `thread` has matched, though it may be renamed later
	struct strings matched_names; // among `names`
	struct buffer matches; // for each event type's index, a byte: whether the patterns match it
	struct buffer name;    // a track event's name, with a NUL
};

void event_filter_deinit(struct event_filter *filter);

// Parses seconds, with up to nine decimals, and with a + before them for a relative time.
bool time_bound_parse(struct time_bound *bound, const char *text);
// Adds the numbers of a list such as 0,2-3. Returns false for bad syntax, or past 4096 numbers.
bool numbers_parse(struct numbers *numbers, const char *text);

// The same for a list that may have names too.
bool event_filter_add_pids(struct event_filter *filter, const char *text);

static inline bool event_filter_chooses_threads(const struct event_filter *filter)
{
	return filter->pids.count || filter->names.count || filter->thread;
}

// The time of a bound, once the filter has had an event. `otherwise` if it is not set.
uint64_t event_filter_time(const struct event_filter *filter, const struct time_bound *bound,
			   uint64_t otherwise);
// The tests of a thread and a CPU alone, and of a name alone.
bool event_filter_wants(struct event_filter *filter, const struct thread *thread, uint32_t cpu);
bool event_filter_wants_name(struct event_filter *filter, const char *group, struct span name);
// After the last event. Fails if it lacks times, for a name that no thread has, and if `thread`
// means several.
int event_filter_check(const struct event_filter *filter, const struct trace_facts *facts,
		       struct failure *err);

enum filter_verdict {
	FILTER_KEEP,
	FILTER_SKIP,
	FILTER_HIDDEN_LOSS, // a loss that is skipped, though it may have held wanted events
	FILTER_STOP,	    // this event and all after it are too late
};

// Events must come in the order of their times.
enum filter_verdict event_filter_apply(struct event_filter *filter, const struct machine *machine,
				       const struct event *event);
