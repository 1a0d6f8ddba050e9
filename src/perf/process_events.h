// Reads the kernel's perf records of executable mappings, forks, execs and exits. They do not
// depend on the C library, and miss no mapping however short its life.
#pragma once

#include <uv.h>

#include "base/failure.h"
#include "base/span.h"
#include "symbols/mappings.h"

struct process_events_options {
	uv_loop_t *loop;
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
// this whenever a ring is half full.
void process_events_drain(struct process_events *events);

enum process_event_kind {
	PROCESS_EVENT_OTHER,
	PROCESS_EVENT_MAP,  // thread `tid` has mapped code from a file
	PROCESS_EVENT_EXEC, // the process runs another program
	PROCESS_EVENT_FORK, // a new process, not a new thread
	PROCESS_EVENT_EXIT, // of thread `tid`
	PROCESS_EVENT_LOST, // a ring was full
};

// Only the members that belong to the event's kind are set.
struct process_event {
	uint32_t pid;
	uint32_t tid;		// of a mapping or an exit
	uint32_t parent_pid;	// of a fork
	struct mapping mapping; // its path points into the record
	uint64_t lost_count;	// of records
};

// Decodes what on_record was given, or a copy of it that is aligned to 8 bytes.
enum process_event_kind process_event_decode(const void *record, struct process_event *out);
// The kernel reports lost records only with the next one that fits. True if a ring was full, and
// has had no record since.
bool process_events_may_have_lost(const struct process_events *events);
