// The answers to the first questions about a trace, gathered in one pass over its events.
#pragma once

#include "analysis/kernel_slices.h"
#include "analysis/schedule.h"
#include "base/string_table.h"
#include "reader/reader.h"

enum {
	// Further kinds of events or of slices are counted together.
	SUMMARY_MAX_KINDS = 1 << 16,
	SUMMARY_MAX_NAME = 255,
};

// A kind of event, of which only the count is used, or a kind of slice.
struct named_row {
	char *source, *name; // the source of an event is its group
	struct histogram values;
};

struct named_rows {
	struct named_row *items;
	size_t count;
	// Each row's source, a NUL and its name. Until the rows are sorted, a key's number is the
	// index of its row plus 1.
	struct string_table keys;
	struct buffer key; // the one being looked up
};

struct time_row {
	const struct thread *thread;
	uint32_t id;
	const char *name;
	uint64_t time;
};

struct time_rows {
	struct time_row *items;
	size_t count;
};

struct summary {
	struct event_consumer consumer;
	uint64_t events, start, end;
	uint64_t lost, gaps, uncounted_gaps;
	struct named_rows types, slices;
	struct time_rows threads, processes;
	struct schedule schedule;

	struct map rows_by_type, lost_by_cpu, uncounted_by_cpu;
	struct kernel_slices kernel_slices;
};

void summary_init(struct summary *summary, size_t worst_wakeups);
void summary_deinit(struct summary *summary);

// After the last event. It sorts all rows, the largest first. They borrow from the facts.
void summary_finish(struct summary *summary, const struct trace_facts *facts);

enum {
	SUMMARY_COLUMNS = 60, // of the load chart
};

// The load in a column of the chart, in percent. Negative if it is not known what ran then.
int summary_load(const struct summary *summary, const struct cpu_schedule *cpu, unsigned column);
