// What `traceferry report` shows, gathered in one pass over a trace's events: loss, counts by type,
// the threads' times, load, wake-up latencies, slices, counters and profiles. Give `consumer` to an
// event reader, then call summary_finish.
#pragma once

#include "analysis/counters.h"
#include "analysis/kernel_slices.h"
#include "analysis/process_table.h"
#include "analysis/profiles.h"
#include "analysis/schedule.h"
#include "base/string_table.h"
#include "reader/reader.h"

enum {
	// Further kinds of events or of slices are counted together.
	SUMMARY_MAX_KINDS = 1 << 16,
	SUMMARY_MAX_NAME = 255,
};

// A kind of slice with its durations, or a kind of event, for which only values.count is used.
struct named_row {
	char *source, *name; // the source of an event is its group
	struct histogram values;
	// Of the slowest slice.
	uint64_t slowest_start;
	uint32_t slowest_cpu;		     // where it ended, or NO_CPU
	const struct thread *slowest_thread; // may be NULL
};

struct named_rows {
	struct named_row *items;
	size_t count;
	// Each row's source, a NUL and its name. Until the rows are sorted, a key's number is the
	// index of its row plus 1.
	struct string_table keys;
	struct buffer key; // the one being looked up
};

// The CPU time of a thread or a process.
struct time_row {
	const struct thread *thread; // for a process, its main thread, or NULL if that is unknown
	uint32_t id;
	const char *name;
	uint64_t time;
	const struct thread_status *status; // of a thread
};

struct time_rows {
	struct time_row *items;
	size_t count;
};

// The summary of one boot of one machine.
struct machine_summary {
	const struct machine *machine; // NULL for a trace without events
	uint64_t events, start, end;   // the times are those of the samples if there is no event
	bool has_begun, has_earlier_events; // an event has come in the filter's time, and before it
	uint64_t samples;		    // the values of polled counters
	struct counter_rows counters;
	struct process_table process_table;
	struct profiles profiles;
	struct named_rows types, slices;
	struct time_rows threads, processes;
	struct schedule schedule;
	bool has_load, has_wakeups, has_waits; // the trace can tell these
	struct strings left_out;	       // each says what cannot be known, and why

	struct map rows_by_type; // from an event type's index to that of its row, plus 1
	struct kernel_slices kernel_slices;
};

struct summary {
	struct event_consumer consumer;
	uint64_t events;
	struct verdict verdict;
	// By the machine's index, with NULL for one without events. In the end there is no NULL,
	// and there is at least one.
	struct machine_summary **machines;
	size_t machine_count;

	size_t worst_wakeups;
	struct event_filter *filter; // borrowed; may be NULL
	bool keeps_recursion;	     // see profiles_finish
	struct account account;
};

void summary_init(struct summary *summary, size_t worst_wakeups);
void summary_deinit(struct summary *summary);

// Call this after the last event. It fills in the totals, and sorts all rows with the largest
// first. The rows borrow from the reader.
void summary_finish(struct summary *summary, bool is_damaged);

// With its source, unless the name explains itself. The caller frees it.
char *summary_slice_name(const struct named_row *row);

enum {
	SUMMARY_COLUMNS = 60, // of the load chart
};

// The load in a column of the chart, in percent. Negative if it is not known what ran then.
int summary_load(const struct machine_summary *summary, const struct cpu_schedule *cpu,
		 unsigned column);
