// Decodes the kernel's perf records of mappings, forks, names and exits.
#pragma once

#include "base/span.h"
#include "symbols/mappings.h"

enum process_event_kind {
	PROCESS_EVENT_OTHER,
	PROCESS_EVENT_MAP,	  // thread `tid` has mapped code from a file
	PROCESS_EVENT_MAP_MEMORY, // or code without a file
	PROCESS_EVENT_EXEC,	  // the process runs another program, and has its name
	PROCESS_EVENT_RENAME,	  // of thread `tid`
	PROCESS_EVENT_FORK,	  // a new process
	PROCESS_EVENT_NEW_THREAD,
	PROCESS_EVENT_EXIT, // of thread `tid`
	PROCESS_EVENT_LOST, // a ring was full
};

// Only the members that belong to the event's kind are set.
struct process_event {
	uint32_t pid, tid;
	uint32_t parent_pid, parent_tid; // of a new process or thread
	const char *name;		 // of an exec or a rename; it points into the record
	struct mapping mapping;		 // its path points into the record
	uint64_t lost_count;		 // of records
};

enum {
	PROCESS_EVENT_USUAL_SIZE = 512 // a mapping's, with a path of usual length
};

// Any record but a sample ends with its time, if its event has sample_id_all.
uint64_t process_event_time(struct span record);
// The record must be aligned to 8 bytes, as it is in a ring.
enum process_event_kind process_event_decode(const void *record, struct process_event *out);
