// The second pass of `explain`: writes the history of one machine during a window.
#pragma once

#include "analysis/delays.h"
#include "analysis/history.h"
#include "analysis/wake_causes.h"

struct file_id {
	uint64_t device, inode; // the device as stat() gives it
};

// Must not move.
struct window_history {
	struct event_consumer consumer;
	const struct delay_window *window; // of the first pass; borrowed
	struct machine *machine;	   // of this pass; NULL before its first event
	struct wake_causes waits;
	struct step_history history;
	struct last_step *threads; // by their indexes
	struct cpu_history *cpus;
	size_t thread_count, cpu_count;
	struct string_table files, functions; // the former has a struct file_id for each
	const struct stack_table *stacks;
	bool has_gap; // events are missing somewhere up to the window's end
};

// Give `consumer` to a new reader of the same inputs.
void window_history_init(struct window_history *history, const struct delay_window *window);
void window_history_deinit(struct window_history *history);
// After the reader has finished.
int window_history_finish(struct window_history *history, struct failure *err);

// The number of the thread's last step.
uint32_t window_history_last(const struct window_history *history, uint32_t thread_index);
