// Reads an instance's pages, hands them to its subscribers, and tells those what was lost.
// read_schedule.c decides when.
#pragma once

#include "producer/ftrace/clock_step.h"
#include "producer/ftrace/instance_state.h"

// One CPU's trace_pipe_raw.
struct cpu_pipe {
	struct ftrace_instance *instance;
	uint32_t cpu;
	int fd; // negative while the CPU has no buffer
	struct watch *watch;
	struct clock_step clock_step;
	bool failing;	    // the latest read ended in a fault
	bool has_no_buffer; // polling it has failed, as for a CPU that has never been online
};

struct pass_result {
	size_t most_pages; // taken from any one CPU
	bool caught_up;	   // no CPU has pages left
	bool observed;	   // another data source looks up what the events mention
};

enum {
	PASS_READ_ATTEMPTS = 4,	     // for events that the kernel has counted, and does not give
	PASS_WRITER_PAUSE_US = 2000, // an event is counted just before it can be read
};

// A CPU that has never been online may have a folder but no buffer, and may come online later.
// Returns how many pipes are open. `last_error` may be NULL.
size_t pass_open_pipes(struct ftrace_instance *instance, int *last_error);
// The most pages that one pass takes from one CPU.
size_t pass_page_limit(const struct ftrace_instance *instance);

// A pass that is no part of a flush.
struct pass_result pass_read(struct ftrace_instance *instance);
// A pass and a check, for when another program has written to the instance's files.
void pass_read_after_change(struct ftrace_instance *instance);
// Reads everything that was written before the call, and checks.
void pass_read_all(struct ftrace_instance *instance, bool is_tracing);

// The steps of a pass, for pages that have been read and counted before. They go to each subscriber
// that has started. pass_begin returns true if another data source looks up what the events
// mention.
bool pass_begin(struct ftrace_instance *instance);
void pass_hand_page(struct ftrace_instance *instance, uint32_t cpu, const uint8_t *page);
void pass_hand_fault(struct ftrace_instance *instance, uint32_t cpu, int fault);
void pass_end(struct ftrace_instance *instance);
// Marks a gap on every CPU, so that readers do not join the events before it to those after it.
void pass_mark_gap(const struct ftrace_instance *instance);
// Gives each subscriber the instance's losses since its own start.
void pass_share_losses(struct ftrace_instance *instance);
// Tells each subscriber that this is a good moment for a checkpoint.
void pass_announce_counts(const struct ftrace_instance *instance);

// Compares the kernel's counters and settings with ours.
void pass_check(struct ftrace_instance *instance, bool is_tracing);
