#include "analysis/thread_states.h"

void thread_states_deinit(struct thread_states *states)
{
	free(states->items);
}

void thread_states_grow(struct thread_states *states, size_t count)
{
	while (states->count < count)
		*APPEND(states->items, states->count) =
			(struct thread_status){ .cpu = NO_CPU, .priority = NO_PRIORITY };
}

struct thread_status *thread_states_enter(struct thread_states *states, const struct thread *thread,
					  enum thread_state state, uint64_t time,
					  const struct event *cause)
{
	struct thread_status *status = thread_states_of(states, thread);
	enum thread_state old_state = thread_states_now(states, status);
	uint64_t start = status->since, counted_start = MAX(start, states->start);
	time = MAX(time, start);
	if (time > counted_start &&
	    (LIKELY(!states->filter) || event_filter_wants(states->filter, thread, status->cpu)))
		status->totals[old_state] += time - counted_start;
	status->since = time;
	status->epoch = states->epoch;
	status->state = (uint8_t)state;
	status->has_wake_up &= state == STATE_WOKEN && old_state == STATE_WOKEN;
	if (!states->observer)
		return status;
	states->observer->take(states->observer,
			       &(struct state_period){ thread, old_state, state, start, time,
						       status->cpu, status->priority, cause });
	return thread_states_of(states, thread);
}

void thread_states_cut(struct thread_states *states, const struct thread *thread, uint64_t time)
{
	thread_states_enter(states, thread,
			    thread_states_now(states, thread_states_of(states, thread)), time,
			    NULL);
}
