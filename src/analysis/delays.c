#include "analysis/delays.h"

#include <inttypes.h>

#include "analysis/kernel_slices.h"
#include "analysis/wake_causes.h"
#include "base/cleanup.h"
#include "base/nearest.h"
#include "base/text.h"

enum {
	// Once a thread has had USUAL_WAITS paced waits, the longest is a delay only if it is over
	// UNUSUAL_FACTOR times the mean of the others.
	USUAL_WAITS = 3,
	UNUSUAL_FACTOR = 3,
	MAX_SLICE_NAMES = 4096, // that are kept to suggest one for a misspelt name
};

struct interval {
	uint64_t start, end;
	uint64_t weight; // how much longer the thread was held up than it ran
};

// The search for the longest delay is that for a maximum subarray: time held up adds to the weight
// of `present`, running subtracts from it, and at a weight of 0 the next delay starts afresh.
struct thread_delays {
	uint64_t first, last; // of its known periods
	struct interval present, longest;
	uint64_t judged_until;		 // its running has been counted up to here
	uint64_t fault_time;		 // of its latest page fault
	const struct thread *last_woken; // by this thread, since its latest sleep
	struct interval rest; // its own latest, or that of the thread that it has waited for

	// A wait is paced if the thread that ends it has rested for most of it, as when a worker
	// waits for a job from a periodic thread.
	uint64_t paced_count, paced_total;
	struct interval longest_paced;
	bool has_slept;
	bool is_paced_last; // longest_paced is the latest sleep

	struct interval slice; // its slowest
};

struct machine_delays {
	struct wake_causes waits; // first
	struct machine *machine;
	uint64_t from, to;	       // by the filter
	uint64_t start;		       // of its events
	struct thread_delays *threads; // by their indexes
	size_t thread_count;
	struct kernel_slices kernel_slices;
	struct string_table slice_names;
	struct interval slice, trigger; // the slowest of any thread
	const struct thread *slice_thread, *trigger_thread;
	char *trigger_name;
	bool has_stacks, has_contexts, has_gaps;
};

static struct thread_delays *delays_of(struct machine_delays *m, const struct thread *thread)
{
	while (UNLIKELY(m->thread_count <= thread->index))
		*APPEND(m->threads, m->thread_count) = (struct thread_delays){ 0 };
	return &m->threads[thread->index];
}

static void hold_up(struct thread_delays *own, uint64_t start, uint64_t end)
{
	if (end <= start)
		return;
	if (!own->present.weight)
		own->present.start = start;
	own->present.end = end;
	own->present.weight += end - start;
	if (own->present.weight > own->longest.weight)
		own->longest = own->present;
}

// Accounts for the thread's running from judged_until to `time`.
static void run_until(struct thread_delays *own, uint64_t time, bool is_held_up)
{
	if (time <= own->judged_until)
		return;
	if (is_held_up)
		hold_up(own, own->judged_until, time);
	else
		own->present.weight -= MIN(own->present.weight, time - own->judged_until);
	own->judged_until = time;
}

static void rest(struct thread_delays *own, uint64_t start, uint64_t end)
{
	own->present.weight = 0;
	own->rest = (struct interval){ start, end, 0 };
}

// Such a wait is a delay, unless it is paced. A wait for the answer to a request is one even then.
static void wait_for_thread(struct machine_delays *m, const struct state_period *period,
			    const struct thread *waker)
{
	const struct thread_delays other = *delays_of(m, waker);
	struct thread_delays *own = delays_of(m, period->thread);
	uint64_t length = period->end - period->start;
	struct interval shared = { MAX(other.rest.start, period->start), other.rest.end, 0 };
	bool is_paced = shared.end > shared.start && shared.end - shared.start > length / 2;
	if (!is_paced || own->last_woken == waker) {
		hold_up(own, period->start, period->end);
		if (is_paced)
			own->rest = shared;
		return;
	}
	rest(own, shared.start, shared.end);
	hold_up(own, shared.end, period->end);
	// A thread's first wait is usually for the rest of its program to start.
	if (!own->has_slept)
		return;
	own->paced_count++;
	own->paced_total += length;
	if (length > own->longest_paced.weight) {
		own->longest_paced = (struct interval){ period->start, period->end, length };
		own->is_paced_last = true;
	}
}

static void take_period(struct wake_causes *waits, const struct state_period *period,
			const struct wake_cause *cause, uint64_t lateness)
{
	struct machine_delays *m = (struct machine_delays *)waits;
	const struct thread *waker = cause->kind == WOKEN_BY_THREAD ? period->cause->thread : NULL;
	if (!period->thread->tid)
		return;
	if (waker)
		delays_of(m, waker)->last_woken = period->thread;
	struct thread_delays *own = delays_of(m, period->thread);
	if (period->state) {
		own->first = own->first ? own->first : period->start;
		own->last = period->end;
	}
	if (period->state >= STATE_SLEEPING)
		own->is_paced_last = false;
	if (period->state == STATE_RUNNING)
		run_until(own, period->end, false);
	else if (state_is_runnable(period->state) || period->state == STATE_BLOCKED ||
		 (period->state && cause->kind == WOKEN_BY_IO))
		hold_up(own, period->start, period->end);
	else if (period->state && waker)
		wait_for_thread(m, period, waker);
	else
		rest(own, period->state ? period->start : period->end, period->end - lateness);
	own = delays_of(m, period->thread);
	if (period->state == STATE_SLEEPING) {
		hold_up(own, period->end - lateness, period->end);
		own->has_slept = true;
		own->last_woken = NULL;
	}
	own->judged_until = period->end;
}

static void take_interrupt(struct wake_causes *waits, const struct interrupt_period *period)
{
	const struct thread *thread = wake_causes_running_on(waits, period->cpu);
	if (!thread || !thread->tid)
		return;
	struct thread_delays *own = delays_of((struct machine_delays *)waits, thread);
	run_until(own, period->start, period->start - own->fault_time < CLOSE_FAULTS_NS);
	run_until(own, period->end, true);
}

static struct machine_delays *machine_of(struct delays *all, struct machine *machine)
{
	static const struct wake_causes_handler handler = { take_period, take_interrupt };
	while (UNLIKELY(all->machine_count <= machine->index))
		*APPEND(all->machines, all->machine_count) = NULL;
	struct machine_delays *m = all->machines[machine->index];
	if (LIKELY(m))
		return m;
	m = all->machines[machine->index] = xcalloc(1, sizeof(*m));
	m->machine = machine;
	m->to = UINT64_MAX;
	wake_causes_init(&m->waits, machine, &handler);
	kernel_slices_init(&m->kernel_slices, machine);
	return m;
}

static void add_slice(struct delays *all, struct machine_delays *m, const struct event *event)
{
	struct finished_slice slice = { "track", event->name, event->duration };
	bool ends_slice = event->has_duration;
	if (event->kind == EVENT_KERNEL || event_is_kernel_loss(event))
		ends_slice = kernel_slices_add(&m->kernel_slices, event, &slice);
	if (!ends_slice || event->time < m->from || event->time - slice.duration > m->to)
		return;
	if (!span_equal(slice.name, span_of_text(all->slice))) {
		if (!m->slice.end && m->slice_names.count < MAX_SLICE_NAMES)
			string_table_add(&m->slice_names, slice.name);
		return;
	}
	struct interval found = { event->time - slice.duration, event->time, slice.duration + 1 };
	if (found.weight > m->slice.weight) {
		m->slice = found;
		m->slice_thread = event->thread;
	}
	struct thread_delays *own = event->thread ? delays_of(m, event->thread) : NULL;
	if (own && found.weight > own->slice.weight)
		own->slice = found;
}

static const struct value *field_named(const struct event *event, const char *name,
				       enum value_kind kind)
{
	FOR_EACH(value, event->values, event->field_count)
		if (value->kind == kind && span_equal(value->name, span_of_text(name)))
			return value;
	return NULL;
}

// Keeps the trigger with the longest duration, or else the first.
static NO_INLINE void add_trigger(struct machine_delays *m, const struct event *event)
{
	const struct value *duration = field_named(event, "duration_ns", VALUE_UNSIGNED);
	const struct value *kind = field_named(event, "kind", VALUE_TEXT);
	uint64_t length = duration ? MIN(duration->number, event->time) : 0;
	if (!event->thread || (m->trigger_thread && length <= m->trigger.weight))
		return;
	m->trigger = (struct interval){ event->time - length, event->time, length };
	m->trigger_thread = event->thread;
	free(m->trigger_name);
	m->trigger_name = span_to_text(kind ? kind->text : NO_BYTES);
}

// Forgets the delays before an exec, which were another program's, and those before a new thread
// names itself, which belong to its start-up.
static void begin_anew(struct machine_delays *m, const struct event *event)
{
	struct thread_delays *own = delays_of(m, event->thread);
	bool is_new = thread_states_of(&m->waits.schedule.states, event->thread)->is_new &&
		      !own->has_slept;
	if (event->type->role == ROLE_EXEC ||
	    (is_new && event_number(event, OPERAND_PID, event->tid) == event->tid))
		own->present = own->longest = (struct interval){ 0 };
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	struct delays *all = (struct delays *)consumer;
	struct machine_delays *m = machine_of(all, machine);
	if (UNLIKELY(!m->start)) {
		event_filter_apply(all->filter, machine, event);
		m->from = event_filter_time(all->filter, &all->filter->from, 0);
		m->to = event_filter_time(all->filter, &all->filter->to, UINT64_MAX);
		m->start = event->kind != EVENT_LOSS && !event->is_sample ? event->time : 0;
	}
	if (UNLIKELY(event->is_trigger))
		add_trigger(m, event);
	m->has_gaps |= event_is_kernel_loss(event);
	m->has_stacks |= event->stack != NULL;
	wake_causes_add(&m->waits, event);
	if (all->slice)
		add_slice(all, m, event);
	enum event_role role = event->thread ? event_role_of(event) : ROLE_NONE;
	if (role == ROLE_WAKING || role == ROLE_WAKEUP) {
		m->has_contexts |= event->context;
	} else if (role == ROLE_PAGE_FAULT &&
		   wake_causes_running_on(&m->waits, event->cpu) == event->thread) {
		struct thread_delays *own = delays_of(m, event->thread);
		run_until(own, event->time, event->time - own->fault_time < CLOSE_FAULTS_NS);
		own->fault_time = event->time;
	} else if (role == ROLE_EXEC || role == ROLE_RENAME) {
		begin_anew(m, event);
	}
	return !all->filter->lacks_times;
}

static void take_gap(struct event_consumer *consumer, struct machine *machine,
		     const struct gap *gap)
{
	struct machine_delays *m = machine_of((struct delays *)consumer, machine);
	schedule_add_gap(&m->waits.schedule, gap, m->waits.latest);
	kernel_slices_add_gap(&m->kernel_slices, gap->until);
}

void delays_init(struct delays *all, struct event_filter *filter, const char *slice)
{
	*all = (struct delays){ .consumer = { .take = take_event, .take_gap = take_gap },
				.filter = filter,
				.slice = slice };
}

void delays_deinit(struct delays *all)
{
	FOR_EACH(place, all->machines, all->machine_count) {
		struct machine_delays *m = *place;
		if (!m)
			continue;
		wake_causes_deinit(&m->waits);
		kernel_slices_deinit(&m->kernel_slices);
		string_table_deinit(&m->slice_names);
		free(m->threads);
		free(m->trigger_name);
		free(m);
	}
	free(all->machines);
}

static struct interval longest_delay(const struct thread_delays *own)
{
	const struct interval *paced = &own->longest_paced;
	// A thread's last wait is usually for its program to end, and so is no delay.
	bool is_unusual = own->paced_count < USUAL_WAITS ||
			  paced->weight / UNUSUAL_FACTOR >
				  (own->paced_total - paced->weight) / (own->paced_count - 1);
	return is_unusual && !own->is_paced_last && paced->weight > own->longest.weight
		       ? *paced
		       : own->longest;
}

static int refuse_slice(const struct delays *all, struct failure *err)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	struct nearest nearest = { .wanted = all->slice };
	FOR_EACH(m, all->machines, all->machine_count) {
		for (size_t i = 1; *m && i <= (*m)->slice_names.count; i++) {
			AUTO_FREE char *name =
				span_to_text(string_table_get(&(*m)->slice_names, i));
			strings_add(&names, name);
			nearest_consider(&nearest, names.items[names.count - 1]);
		}
	}
	if (!nearest.best)
		return refuse(err,
			      "no slice is named \"%.100s\", nor has any other both its ends here",
			      all->slice);
	return refuse(err, "no slice is named \"%.100s\"; the nearest is \"%.100s\"", all->slice,
		      nearest.best);
}

// Keeps only the threads that have the slice, or without one those that exist during the filter's
// time. If that would leave none, it keeps all.
static void narrow(struct delays *all, struct chosen_threads *chosen)
{
	size_t kept = 0;
	FOR_EACH(one, chosen->items, chosen->count) {
		struct machine_delays *m = machine_of(all, one->machine);
		const struct thread_delays *own = delays_of(m, one->thread);
		if (all->slice ? own->slice.weight
			       : own->last && own->last >= m->from && own->first <= m->to)
			chosen->items[kept++] = *one;
	}
	chosen->count = kept ? kept : chosen->count;
}

// Takes the thread that is wanted, or else that of the slowest slice, or else that of the trigger.
static int choose_thread(struct delays *all, const struct trace_facts *facts, const char *wanted,
			 struct chosen_thread *out, struct failure *err)
{
	if (wanted) {
		AUTO(chosen_threads_deinit) struct chosen_threads chosen = { 0 };
		if (threads_choose(facts, wanted, &chosen, err) < 0)
			return -EINVAL;
		narrow(all, &chosen);
		*out = *chosen.items;
		return threads_require_one(&chosen, wanted, err);
	}
	uint64_t best = 0;
	FOR_EACH(m, all->machines, all->machine_count) {
		if (!*m)
			continue;
		const struct thread *thread =
			all->slice ? (*m)->slice_thread : (*m)->trigger_thread;
		// A trigger without a duration must still outweigh none.
		uint64_t weight = all->slice ? (*m)->slice.weight : (*m)->trigger.weight + !!thread;
		if (weight > best)
			*out = (struct chosen_thread){ (*m)->machine, thread };
		best = MAX(best, weight);
	}
	if (out->thread && out->thread->tid)
		return 0;
	if (!all->slice)
		return refuse(
			err,
			"the trace has no trigger that names a thread; give --thread or --slice");
	return best ? refuse(err, "the slowest \"%.100s\" belongs to no thread; give --thread too",
			     all->slice)
		    : refuse_slice(all, err);
}

static int choose_time(struct delays *all, struct machine_delays *m, struct delay_window *out,
		       struct failure *err)
{
	const struct thread_delays *own = delays_of(m, out->thread);
	struct interval stretch = longest_delay(own);
	if (all->slice) {
		if (!m->slice.weight)
			return refuse_slice(all, err);
		if (!own->slice.weight && m->slice_thread)
			return refuse(err, "%s has no slice \"%.100s\"; %s-%" PRIu32 " has",
				      thread_label(out->thread), all->slice,
				      thread_label(m->slice_thread), m->slice_thread->tid);
		stretch = own->slice.weight ? own->slice : m->slice;
		out->reason = WINDOW_OF_SLICE;
		out->name = xstrdup(all->slice);
	} else if (all->filter->from.is_set || all->filter->to.is_set) {
		stretch =
			(struct interval){ MAX(m->from, m->start), MIN(m->to, m->waits.latest), 0 };
		out->reason = WINDOW_OF_OPTIONS;
		if (stretch.start >= stretch.end)
			return refuse(err,
				      "the trace has no time between --from and --to; it lasts "
				      "from %.6f to %.6f",
				      (double)m->start / 1e9, (double)m->waits.latest / 1e9);
	} else if (m->trigger_thread == out->thread && m->trigger.weight) {
		stretch = m->trigger;
		out->reason = WINDOW_OF_TRIGGER;
		out->name = xstrdup(m->trigger_name);
	} else if (!own->last) {
		return refuse(err,
			      "the trace does not show when %s-%" PRIu32
			      " ran: it slept throughout, or a filter hides its switches",
			      thread_label(out->thread), out->thread->tid);
	} else if (!stretch.weight) {
		stretch = (struct interval){ own->first, own->last, 0 };
		out->reason = WINDOW_OF_NO_DELAY;
	}
	out->from = stretch.start;
	out->to = stretch.end;
	return 0;
}

int delays_choose(struct delays *all, const struct trace_facts *facts, const char *thread,
		  struct delay_window *out, struct failure *err)
{
	FOR_EACH(m, all->machines, all->machine_count)
		if (*m)
			schedule_finish(&(*m)->waits.schedule, (*m)->waits.latest);
	struct chosen_thread chosen = { 0 };
	if (choose_thread(all, facts, thread, &chosen, err) < 0 || !chosen.machine)
		return -EINVAL;
	struct machine_delays *m = machine_of(all, chosen.machine);
	if (!m->waits.schedule.switches)
		return refuse(err, "the trace has no sched_switch; record with -e 'sched/*', or "
				   "without any -e");
	if (schedule_is_broken(&m->waits.schedule))
		return refuse(err, "the trace's switches do not follow from each other, as under a "
				   "filter; record all of sched_switch");
	*out = (struct delay_window){ chosen.machine,
				      chosen.thread,
				      .roles = m->waits.roles,
				      .has_stacks = m->has_stacks,
				      .has_contexts = m->has_contexts,
				      .has_gaps = m->has_gaps };
	return choose_time(all, m, out, err);
}
