#include "analysis/wake_causes.h"

#include <stddef.h>

enum {
	MAX_TIMERS = 1 << 16
};

struct thread_waits {
	// A thread can be woken on its way to sleep, before it is switched out. It then never
	// sleeps.
	bool was_woken_early;
	struct io_completion completion; // while it is preempted
};

static struct thread_waits *waits_of(struct wake_causes *waits, const struct thread *thread)
{
	while (UNLIKELY(waits->thread_count <= thread->index))
		*APPEND(waits->threads, waits->thread_count) = (struct thread_waits){ 0 };
	return &waits->threads[thread->index];
}

// Finds what has ended a sleep, and how late that was if it was a timer.
static void take_period(struct state_observer *observer, const struct state_period *given)
{
	struct wake_causes *waits = (struct wake_causes *)observer;
	struct state_period period = *given;
	struct wake_cause cause = { .kind = WOKEN_UNSEEN };
	uint64_t lateness = 0;
	enum event_role role = period.cause ? period.cause->type->role : ROLE_NONE;
	if (period.state >= STATE_SLEEPING || (!period.state && period.next_state == STATE_WOKEN)) {
		struct thread_waits *own = waits_of(waits, period.thread);
		if (own->was_woken_early && period.state &&
		    (role == ROLE_SWITCH || role == ROLE_WAKEUP))
			period.state = STATE_WOKEN;
		else if (period.next_state == STATE_WOKEN && period.cause)
			cause = interrupts_cause_of(&waits->interrupts, period.cause,
						    period.state == STATE_BLOCKED);
		uint64_t expiry = cause.kind == WOKEN_BY_TIMER && cause.id
					  ? map_get(&waits->expiries, cause.id)
					  : 0;
		if (expiry && period.state && cause.timer_now > expiry)
			lateness = MIN(cause.timer_now - expiry, period.end - period.start);
		own->was_woken_early &= !role;
	}
	waits->handler->take_period(waits, &period, &cause, lateness);
}

static void take_interrupt(struct interrupts *interrupts, const struct interrupt_period *period)
{
	struct wake_causes *waits =
		(struct wake_causes *)((char *)interrupts -
				       offsetof(struct wake_causes, interrupts));
	waits->handler->take_interrupt(waits, period);
}

void wake_causes_init(struct wake_causes *waits, const struct machine *machine,
		      const struct wake_causes_handler *handler)
{
	waits->observer.take = take_period;
	waits->handler = handler;
	waits->interrupts.take = take_interrupt;
	schedule_init(&waits->schedule, machine, 0);
	waits->schedule.states.start = UINT64_MAX; // nothing is summed
	waits->schedule.states.observer = &waits->observer;
}

void wake_causes_deinit(struct wake_causes *waits)
{
	schedule_deinit(&waits->schedule);
	interrupts_deinit(&waits->interrupts);
	free(waits->threads);
	map_deinit(&waits->expiries);
}

static void add_switch(struct wake_causes *waits, const struct event *event)
{
	struct io_completion completion = { 0 };
	if (event->next)
		completion = waits_of(waits, event->next)->completion;
	completion = interrupts_switch_thread(&waits->interrupts, event->cpu, completion);
	if (!event->previous)
		return;
	if (thread_states_of(&waits->schedule.states, event->previous)->state != STATE_PREEMPTED)
		completion.type = NULL;
	waits_of(waits, event->previous)->completion = completion;
}

void wake_causes_add(struct wake_causes *waits, const struct event *event)
{
	waits->latest = MAX(waits->latest, event->time);
	if (event->kind != EVENT_KERNEL && !event_is_kernel_loss(event))
		return;
	enum event_role role = event_role_of(event);
	waits->roles |= UINT64_C(1) << role;
	interrupts_add(&waits->interrupts, event);
	schedule_add(&waits->schedule, event);
	if (event->kind == EVENT_LOSS || waits->expiries.count == MAX_TIMERS)
		map_clear(&waits->expiries);
	if (role == ROLE_HRTIMER_START && event_number(event, OPERAND_EXPIRES, 0)) {
		map_set(&waits->expiries, event_number(event, OPERAND_HRTIMER, 0),
			event_number(event, OPERAND_EXPIRES, 0));
	} else if (role == ROLE_SWITCH) {
		add_switch(waits, event);
	} else if (role == ROLE_WAKING && event->next) {
		const struct thread_status *status =
			thread_states_of(&waits->schedule.states, event->next);
		waits_of(waits, event->next)->was_woken_early = status->state == STATE_RUNNING;
	}
}
