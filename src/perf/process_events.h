// Reads the kernel's perf records of mappings, forks, names, exits and generated code. They do not
// depend on the C library or on any ftrace setting, and miss nothing however short its life.
#pragma once

#include <uv.h>

#include "base/failure.h"
#include "base/span.h"
#include "perf/process_record.h"

enum process_events_topic {
	PROCESS_EVENTS_MAPPINGS, // mappings of code, and also forks, renames and exits
	PROCESS_EVENTS_NAMES,	 // forks, renames and exits
	PROCESS_EVENTS_ANY_TASK, // the same in a tiny ring, which wakes the loop for each record
	PROCESS_EVENTS_SYMBOLS,	 // kernel code that is no module's, such as BPF; from Linux 5.1
};

struct process_events_options {
	enum process_events_topic topic;
	uv_loop_t *loop; // may be NULL
	// The threads to follow, with their children. If there are none, all threads are followed.
	const uint32_t *tids;
	size_t tid_count;
	// Gets each record, which is valid only during the call. The time is on the boot clock. One
	// CPU's records come in order, but those of different CPUs are not merged.
	void (*on_record)(void *context, uint32_t cpu, uint64_t time, struct span record);
	void *context;
};

struct process_events;

// Opens a ring on each online CPU. Fails if there are too many threads, or if the kernel refuses.
int process_events_create(struct process_events **out, const struct process_events_options *options,
			  struct failure *err);
void process_events_destroy(struct process_events *events); // accepts NULL

// Passes on all records that are in the rings. When all threads are followed, the loop also calls
// this whenever a ring is half full, and CPUs that have come online get rings here.
void process_events_drain(struct process_events *events);
// Sets whether the loop drains a ring that is half full, as it does at first.
void process_events_watch(struct process_events *events, bool is_watched);
// How often records may have been missed without a PROCESS_EVENT_LOST: while a CPU was online
// without a ring, as after a suspend, or if a ring was full and has had no record since.
uint64_t process_events_gaps(const struct process_events *events);
