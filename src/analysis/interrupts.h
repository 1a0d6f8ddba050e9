// Follows the interrupts of each CPU: how long they take, and whether one causes a wake-up.
//
// Interrupts nest, as a timer's function does in the timer's interrupt. The outermost is one
// period. It has the name of an inner one that takes most of its time, or else its own.
#pragma once

#include "base/string_table.h"
#include "reader/event.h"

struct interrupt_period {
	uint64_t start, end;
	uint32_t cpu;
	uint32_t name; // a number in `names`, or 0
};

// A completed block request. The wake-ups that follow it in the same interrupt, or by the same
// thread before it sleeps, are I/O. Other interrupts and threads may run in between.
struct io_completion {
	const struct event_type *type; // of the event; NULL if there is none
	uint64_t device;
	uint8_t depth, context; // how many interrupts were open; as in the event
};

// Set the first two members, and zero the rest.
struct interrupts {
	void (*take)(struct interrupts *interrupts, const struct interrupt_period *period);
	bool keeps_names;
	struct string_table names;
	struct buffer name;
	struct cpu_interrupts *cpus;
	size_t cpu_count;
};

void interrupts_deinit(struct interrupts *interrupts);
// Takes each kernel event or loss, before anything is asked about it.
void interrupts_add(struct interrupts *interrupts, const struct event *event);
// After a switch has been added: exchanges the completions of its two threads.
struct io_completion interrupts_switch_thread(struct interrupts *interrupts, uint32_t cpu,
					      struct io_completion of_next);
// Ends the period of the CPU's present interrupt, if any, and begins another.
void interrupts_cut(struct interrupts *interrupts, uint32_t cpu, uint64_t time);

enum wake_kind {
	WOKEN_UNSEEN,
	WOKEN_BY_THREAD,
	WOKEN_BY_INTERRUPT,
	WOKEN_BY_TIMER,
	WOKEN_BY_IO,
};

struct wake_cause {
	enum wake_kind kind;
	uint32_t name; // of the interrupt, or 0
	uint64_t id;   // the block device as the event has it, or the address of an hrtimer
	const struct event_type *io_type; // of that event
	uint64_t timer_now;		  // when that timer was run, on its own clock
};

// `is_blocked` says that the woken thread's sleep was uninterruptible.
struct wake_cause interrupts_cause_of(const struct interrupts *interrupts,
				      const struct event *waking, bool is_blocked);
