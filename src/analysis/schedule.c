#include "analysis/schedule.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "reader/task_states.h"

enum {
	// A few breaks may come from events that were dropped without a mark.
	MIN_BREAKS = 3,
	SWITCHES_PER_BREAK = 100,
};

void schedule_init(struct schedule *s, const struct machine *machine, size_t worst_limit)
{
	s->machine = machine;
	s->worst_limit = worst_limit;
	visibility_init(&s->visibility, &machine->host->scope);
}

void schedule_deinit(struct schedule *s)
{
	FOR_EACH(cpu, s->cpus, s->cpu_count)
		free(*cpu);
	free(s->cpus);
	thread_states_deinit(&s->states);
	free(s->worst);
	histogram_deinit(&s->latencies);
	visibility_deinit(&s->visibility);
}

static bool is_visible(const struct schedule *s, const struct thread *thread)
{
	return LIKELY(!s->visibility.hides_switches) ||
	       visibility_has_all_switches(&s->visibility, thread);
}

// A CPU's stopper thread is the last to run before the CPU goes offline, and no switch ends that
// run.
static bool may_stop_cpu(const struct thread *thread)
{
	return text_after(thread->name.text, "migration/");
}

// Doubles the width of the buckets by joining them in pairs.
static void widen_buckets(struct schedule *s)
{
	s->bucket_bits++;
	FOR_EACH(cpu, s->cpus, s->cpu_count) {
		if (!*cpu)
			continue;
		for (size_t i = 0; i < SCHEDULE_BUCKETS; i++) {
			struct load moved = (*cpu)->buckets[i];
			(*cpu)->buckets[i] = (struct load){ 0 };
			(*cpu)->buckets[i / 2].known += moved.known;
			(*cpu)->buckets[i / 2].busy += moved.busy;
		}
	}
}

static void add_load(struct load *load, uint64_t time, bool is_busy)
{
	load->known += time;
	if (is_busy)
		load->busy += time;
}

// For a thread that is not running: returns `state`, or STATE_UNKNOWN if the thread could run again
// without the trace showing it.
static enum thread_state if_known(const struct schedule *s, const struct thread *thread,
				  enum thread_state state, uint64_t time)
{
	bool is_known = thread->tid && time >= s->blind_until &&
			!s->visibility.scope->has_cpu_mask && is_visible(s, thread);
	return is_known ? state : STATE_UNKNOWN;
}

static enum thread_state state_after(const struct schedule *s, const struct event *event)
{
	const struct value *value = event_operand(event, OPERAND_PREV_STATE, false);
	if (!value)
		return STATE_UNKNOWN;
	uint64_t state = reported_state_of_switch(value->number, event->type->state_letters,
						  s->machine->threads.kernel_version);
	if (state & (REPORTED_DEAD | REPORTED_ZOMBIE))
		return STATE_UNKNOWN;
	if (!state || state & REPORTED_PREEMPTED)
		return STATE_PREEMPTED;
	return state == REPORTED_BLOCKED ? STATE_BLOCKED : STATE_SLEEPING;
}

static void take_priority(struct thread_status *status, const struct event *event, int operand)
{
	status->priority = (int16_t)event_number(event, operand, (uint64_t)status->priority);
}

// Ends the state of a thread that a switch takes off its CPU.
static void switch_out(struct schedule *s, const struct thread *thread, const struct event *event,
		       bool was_seen_running)
{
	struct thread_status *status = thread_states_of(&s->states, thread);
	if (!was_seen_running) // it may have been running all along
		status->state = STATE_UNKNOWN;
	status = thread_states_enter(&s->states, thread,
				     if_known(s, thread, state_after(s, event), event->time),
				     event->time, event);
	status->cpu = (uint16_t)event->cpu;
	take_priority(status, event, OPERAND_PREV_PRIO);
}

// Accounts for the run of the CPU's current thread up to `time`. Unless a switch ends it, the
// thread's further state is unknown.
static void end_run(struct schedule *s, uint32_t number, uint64_t time, const struct event *cause)
{
	struct cpu_schedule *cpu = s->cpus[number];
	if (!cpu->running)
		return;
	uint64_t start = s->states.start;
	uint64_t from = cpu->since - MIN(cpu->since, start), to = time - MIN(time, start);
	bool is_known = cpu->was_visible && is_visible(s, cpu->running);
	to = is_known ? MAX(to, from) : from;
	// Where switches are missing, the thread may have appeared on another CPU since.
	struct thread_status *status = thread_states_of(&s->states, cpu->running);
	bool is_here = status->state == STATE_RUNNING && status->cpu == number;
	if (cause)
		switch_out(s, cpu->running, cause, is_here && is_known);
	else if (is_here)
		thread_states_enter(&s->states, cpu->running, STATE_UNKNOWN, is_known ? time : 0,
				    NULL);
	bool is_busy = cpu->running->tid != 0;
	add_load(&cpu->total, to - from, is_busy);
	while (to >> s->bucket_bits >= SCHEDULE_BUCKETS)
		widen_buckets(s);
	while (from < to) {
		uint64_t last = MIN(from | ((UINT64_C(1) << s->bucket_bits) - 1), to - 1);
		add_load(&cpu->buckets[from >> s->bucket_bits], last + 1 - from, is_busy);
		from = last + 1;
	}
	cpu->running = NULL;
}

// Counts the latency, and inserts the wake-up among the worst if it is one of them.
static void add_wakeup(struct schedule *s, struct thread_status *status, const struct event *event)
{
	struct event_filter *filter = s->states.filter;
	if (!s->worst_limit || event->time < MAX(status->woken_at, s->states.start) ||
	    (UNLIKELY(filter) && !event_filter_wants(filter, event->next, event->cpu)))
		return;
	struct wakeup wakeup = {
		status->woken_at, event->time - status->woken_at,
		event->cpu,	  (int16_t)event_number(event, OPERAND_NEXT_PRIO, NO_PRIORITY),
		event->next,	  status->waker
	};
	status->wake_ups++;
	status->latency_total += wakeup.latency;
	status->latency_max = MAX(status->latency_max, wakeup.latency);
	histogram_add(&s->latencies, wakeup.latency);
	if (s->worst_count < s->worst_limit)
		*APPEND(s->worst, s->worst_count) = wakeup;
	else if (wakeup.latency <= s->worst[s->worst_count - 1].latency)
		return;
	size_t at = s->worst_count - 1;
	for (; at && s->worst[at - 1].latency < wakeup.latency; at--)
		s->worst[at] = s->worst[at - 1];
	s->worst[at] = wakeup;
}

static void begin_run(struct schedule *s, uint32_t number, struct thread *thread, uint64_t time,
		      const struct event *cause)
{
	struct cpu_schedule *cpu = s->cpus[number];
	cpu->running = thread;
	cpu->since = time;
	cpu->was_visible = is_visible(s, thread);
	struct thread_status *status = thread_states_of(&s->states, thread);
	if (status->state == STATE_RUNNING) // the switch that stopped it is missing
		status->state = STATE_UNKNOWN;
	else if (cause && status->has_wake_up && status->epoch == s->states.epoch)
		add_wakeup(s, status, cause);
	status = thread_states_enter(&s->states, thread, STATE_RUNNING, time, cause);
	status->cpu = (uint16_t)number;
	if (cause)
		take_priority(status, cause, OPERAND_NEXT_PRIO);
}

static void add_switch(struct schedule *s, struct cpu_schedule *cpu, const struct event *event)
{
	if (cpu->has_switches && cpu->instance != event->instance)
		return;
	cpu->has_switches = true;
	cpu->instance = event->instance;
	const struct thread *before = event->previous;
	// If the switch that stopped the running thread is missing, the length of its run is
	// unknown, and is not counted.
	bool is_unbroken = !before || !cpu->running || before->tid == cpu->running->tid;
	if (UNLIKELY(!is_unbroken) && event->next == cpu->running && event->time == cpu->since)
		return; // the same switch again
	s->switches++;
	if (UNLIKELY(s->suspended_at)) // the machine is still awake
		s->suspended_at = event->time;
	if (UNLIKELY(!is_unbroken) && cpu->running->tid && !may_stop_cpu(cpu->running) &&
	    cpu->was_visible && is_visible(s, cpu->running))
		s->breaks++;
	if (LIKELY(is_unbroken && cpu->running)) {
		end_run(s, event->cpu, event->time, event);
	} else {
		end_run(s, event->cpu, cpu->since, NULL);
		if (before)
			switch_out(s, before, event, false);
	}
	if (event->next)
		begin_run(s, event->cpu, event->next, event->time, event);
}

// A new task can run from its creation on, but its latency counts from its first wake-up.
static void add_waking(struct schedule *s, const struct event *event)
{
	const struct thread *thread = event->next;
	enum event_role role = event->type->role;
	// As in Perfetto, only sched_waking ends a sleep, unless the trace has shown to lack that
	// event.
	bool keeps_state = role == ROLE_WAKEUP && (s->has_waking || !s->has_wakeup);
	s->has_waking |= role == ROLE_WAKING;
	s->has_wakeup |= role == ROLE_WAKEUP;
	if (!thread || !if_known(s, thread, STATE_WOKEN, event->time))
		return;
	struct thread_status *status = thread_states_of(&s->states, thread);
	enum thread_state state = thread_states_now(&s->states, status);
	if (state == STATE_RUNNING)
		return;
	if (keeps_state && !state)
		status = thread_states_enter(&s->states, thread, STATE_UNKNOWN, event->time, NULL);
	else if (state != STATE_WOKEN && !keeps_state)
		status = thread_states_enter(&s->states, thread, STATE_WOKEN, event->time, event);
	if (role == ROLE_NEW_TASK)
		return;
	// sched_waking comes before the kernel has chosen a CPU, and the other two events after
	// that. A preempted thread stays where it is.
	if (state != STATE_PREEMPTED && role != ROLE_WAKING)
		status->cpu =
			(uint16_t)MIN(event_number(event, OPERAND_TARGET_CPU, NO_CPU), NO_CPU);
	else if (!state_is_runnable(state))
		status->cpu = NO_CPU;
	take_priority(status, event, OPERAND_PRIO);
	if (status->has_wake_up)
		return;
	status->has_wake_up = true;
	status->woken_at = event->time;
	status->waker =
		(struct waker){ event->thread, event->context & CONTEXT_BITS || !event->tid };
}

static void add_migration(struct schedule *s, const struct event *event)
{
	const struct thread *thread =
		map_get_pointer(&s->machine->threads.by_id, event_number(event, OPERAND_PID, 0));
	struct thread_status *status = thread ? thread_states_of(&s->states, thread) : NULL;
	if (!status || !state_is_runnable(status->state))
		return;
	if (status->cpu != NO_CPU)
		thread_states_cut(&s->states, thread, event->time);
	thread_states_of(&s->states, thread)->cpu =
		(uint16_t)MIN(event_number(event, OPERAND_DEST_CPU, NO_CPU), NO_CPU);
}

// What ran is known only up to the last event before the gap. `lossy` is a CPU, or NO_CPU for all.
static void add_loss(struct schedule *s, uint32_t lossy)
{
	for (uint32_t i = 0; i < s->cpu_count; i++)
		if (s->cpus[i] && (lossy == i || lossy == NO_CPU))
			end_run(s, i, s->cpus[i]->last_event, NULL);
	s->states.epoch++;
}

void schedule_add_gap(struct schedule *s, const struct gap *gap, uint64_t latest)
{
	if (!gap->has_switches)
		return;
	s->blind_until = MAX(s->blind_until, gap->until);
	if (gap->cpu == NO_CPU)
		schedule_finish(s, latest);
	add_loss(s, gap->cpu);
}

static bool is_action(const struct event *event, const char *name)
{
	const struct value *action = event_operand(event, OPERAND_ACTION, true);
	return action && span_equal(action->text, span_of_text(name));
}

// The machine is asleep from syscore_suspend to syscore_resume, or in a suspend to idle for the
// length of timekeeping_freeze. That time is taken out of each CPU's current run.
static void add_suspend(struct schedule *s, const struct event *event, uint64_t time)
{
	const struct value *start = event_operand(event, OPERAND_START, false);
	if (!start || !(is_action(event, start->number ? "syscore_suspend" : "syscore_resume") ||
			is_action(event, "timekeeping_freeze")))
		return;
	uint64_t from = s->suspended_at;
	s->suspended_at = start->number ? time : 0;
	if (start->number || !from || from > time)
		return;
	s->suspended += time - MIN(time, MAX(from, s->states.start));
	s->states.epoch++;
	for (uint32_t i = 0; i < s->cpu_count; i++) {
		struct cpu_schedule *cpu = s->cpus[i];
		struct thread *running = cpu ? cpu->running : NULL;
		if (!running)
			continue;
		end_run(s, i, may_stop_cpu(running) ? cpu->last_event : from, NULL);
		if (may_stop_cpu(running))
			continue;
		begin_run(s, i, running, time, NULL);
		cpu->last_event = time;
	}
}

void schedule_add(struct schedule *s, const struct event *event)
{
	if (event->kind == EVENT_LOSS) {
		add_loss(s, event->cpu);
		return;
	}
	while (s->cpu_count <= event->cpu)
		*APPEND(s->cpus, s->cpu_count) = NULL;
	if (!s->cpus[event->cpu])
		s->cpus[event->cpu] = xcalloc(1, sizeof(struct cpu_schedule));
	struct cpu_schedule *cpu = s->cpus[event->cpu];
	enum event_role role = event->type->role;
	if (UNLIKELY(s->visibility.hides_switches))
		visibility_follow(&s->visibility, event);
	if (role == ROLE_SWITCH)
		add_switch(s, cpu, event);
	else if (role == ROLE_WAKING || role == ROLE_WAKEUP || role == ROLE_WAKEUP_NEW ||
		 role == ROLE_NEW_TASK)
		add_waking(s, event);
	else if (role == ROLE_MIGRATE)
		add_migration(s, event);
	else if (role == ROLE_SUSPEND)
		add_suspend(s, event, event->time);
	const struct thread *started = role == ROLE_EXEC ? event->thread : event->next;
	if (UNLIKELY(role == ROLE_EXEC || role == ROLE_NEW_TASK || role == ROLE_FORK) && started)
		thread_states_of(&s->states, started)->is_new = true;
	if (cpu->instance == event->instance)
		cpu->last_event = event->time;
}

void schedule_add_after_end(struct schedule *s, const struct event *event, uint64_t end)
{
	enum event_role role = event_role_of(event);
	if (role == ROLE_SWITCH) // the machine is still awake
		s->suspended_at = 0;
	else if (role == ROLE_SUSPEND && s->suspended_at)
		add_suspend(s, event, end);
}

void schedule_finish(struct schedule *s, uint64_t end)
{
	for (uint32_t i = 0; i < s->cpu_count; i++) {
		const struct cpu_schedule *cpu = s->cpus[i];
		if (cpu && cpu->running)
			end_run(s, i, may_stop_cpu(cpu->running) ? cpu->last_event : end, NULL);
	}
	for (size_t i = 0; i < s->states.count; i++)
		if (s->states.items[i].state != STATE_UNKNOWN)
			thread_states_enter(&s->states, s->machine->threads.items[i], STATE_UNKNOWN,
					    end, NULL);
}

bool schedule_has_all_wakings(const struct schedule *s)
{
	AUTO_FREE char *waking = scope_filter_of(s->visibility.scope, "sched", "sched_waking");
	AUTO_FREE char *wakeup = scope_filter_of(s->visibility.scope, "sched", "sched_wakeup");
	return (s->has_waking || s->has_wakeup) && !waking && !wakeup &&
	       !s->visibility.scope->has_cpu_mask;
}

bool schedule_is_broken(const struct schedule *s)
{
	return s->breaks >= MIN_BREAKS && s->breaks >= s->switches / SWITCHES_PER_BREAK;
}

struct load schedule_load(const struct schedule *s, const struct cpu_schedule *cpu, uint64_t from,
			  uint64_t to)
{
	double known = 0, busy = 0, width = (double)(UINT64_C(1) << s->bucket_bits);
	for (uint64_t i = from >> s->bucket_bits; i < SCHEDULE_BUCKETS && i << s->bucket_bits < to;
	     i++) {
		double start = (double)(i << s->bucket_bits);
		double share = (MIN(start + width, (double)to) - MAX(start, (double)from)) / width;
		known += share * (double)cpu->buckets[i].known;
		busy += share * (double)cpu->buckets[i].busy;
	}
	return (struct load){ (uint64_t)MIN(known, 0x1p63), (uint64_t)MIN(busy, 0x1p63) };
}
