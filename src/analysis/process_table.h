// The processes that a trace lists, each with the most memory that it was seen to use.
#pragma once

#include "base/map.h"
#include "base/string_list.h"
#include "reader/event.h"

#define PROCESS_UNKNOWN UINT64_MAX

struct process_row {
	uint32_t pid;
	uint64_t ppid, uid, peak_rss_kb; // each may be PROCESS_UNKNOWN
	struct strings cmdline;		 // the latest
};

// A zeroed struct is empty.
struct process_table {
	struct process_row *items;
	size_t count;
	struct map by_thread; // from a thread's index plus 1 to that of its row plus 1
};

void process_table_deinit(struct process_table *table);
// Takes any event with `is_sample`.
void process_table_add(struct process_table *table, const struct event *sample);
// The largest in memory come first.
void process_table_sort(struct process_table *table);
