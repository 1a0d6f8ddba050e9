// A stopwatch whose records come from an instance of its own, in the order of their times.
//
//   timed_events_open, _add..., _start; later _stop and _close
#pragma once

#include "ftrace/control/page_reader.h"
#include "producer/triggers/stopwatch.h"
#include "producer/triggers/trigger_instance.h"

// A zeroed struct is closed. It must not move.
struct timed_events {
	struct stopwatch stopwatch; // first
	struct trigger_instance instance;
	struct timeline *timeline; // NULL in a trial
	struct timed_cpu *cpus;
	size_t cpu_count;
	struct page_batch batch;
	bool has_records;			      // since the latest check
	void (*on_loss)(struct timed_events *events); // may be NULL
};

// For the stopwatch_type.
bool timed_events_read(struct stopwatch *stopwatch, uint64_t until);
void timed_events_set_asleep(struct stopwatch *stopwatch, bool is_asleep);

int timed_events_open(struct timed_events *events, const struct stopwatch_type *type,
		      struct trigger *trigger, struct failure *err);
// Enables GROUP/NAME, with a filter unless that is NULL. Outside a trial it also loads the format,
// for the caller to listen to and to free.
int timed_events_add(struct timed_events *events, const char *event, const char *filter,
		     struct event_format *format, struct failure *err);
int timed_events_start(struct timed_events *events, struct failure *err);

// These three are for a trigger_type whose state begins with a timed_events.
void timed_events_catch_up(struct trigger *trigger);
void timed_events_stop(struct trigger *trigger);
void timed_events_close(struct trigger *trigger);
