// Joins the threads' states with the interrupts, so that each period that ends in a wake-up has its
// cause. Both passes of `explain` take their periods from here.
#pragma once

#include "analysis/interrupts.h"
#include "analysis/schedule.h"

struct wake_causes;

struct wake_causes_handler {
	// `cause` is WOKEN_UNSEEN unless the period is a sleep, or the time before a thread's
	// creation. A sleep that a timer ends may have lasted `lateness` longer than was asked.
	void (*take_period)(struct wake_causes *waits, const struct state_period *period,
			    const struct wake_cause *cause, uint64_t lateness);
	void (*take_interrupt)(struct wake_causes *waits, const struct interrupt_period *period);
};

// Must not move.
struct wake_causes {
	struct state_observer observer; // first
	const struct wake_causes_handler *handler;
	struct schedule schedule;
	struct interrupts interrupts;
	struct thread_waits *threads; // by their indexes
	size_t thread_count;
	struct map expiries; // from an hrtimer's address to when it is due, on its own clock
	uint64_t latest;     // the time of the latest event
	uint64_t roles;	     // a bit for each event_role that has occurred
};

// The struct must be zeroed.
void wake_causes_init(struct wake_causes *waits, const struct machine *machine,
		      const struct wake_causes_handler *handler);
void wake_causes_deinit(struct wake_causes *waits);

// Takes each event, of any kind.
void wake_causes_add(struct wake_causes *waits, const struct event *event);

// The thread that is running on the CPU, or NULL if that is not known.
static inline const struct thread *wake_causes_running_on(const struct wake_causes *waits,
							  uint32_t cpu)
{
	const struct schedule *schedule = &waits->schedule;
	return cpu < schedule->cpu_count && schedule->cpus[cpu] ? schedule->cpus[cpu]->running
								: NULL;
}
