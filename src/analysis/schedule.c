#include "analysis/schedule.h"

#include "base/text.h"

enum {
	// A few breaks may come from events that were dropped without a mark.
	MIN_BREAKS = 3,
	SWITCHES_PER_BREAK = 100,
};

void schedule_deinit(struct schedule *s)
{
	FOR_EACH(cpu, s->cpus, s->cpu_count)
		free(*cpu);
	free(s->cpus);
	free(s->threads);
	free(s->worst);
	histogram_deinit(&s->latencies);
	visibility_deinit(&s->visibility);
}

static struct thread_schedule *state_of(struct schedule *s, const struct thread *thread)
{
	while (s->thread_count <= thread->index)
		APPEND(s->threads, s->thread_count)->cpu_time = 0;
	return &s->threads[thread->index];
}

// True if the thread was woken, has not run yet, and nothing has been lost since.
static bool is_waiting(const struct schedule *s, const struct thread_schedule *state)
{
	return state->wake_epoch == s->losses + 1;
}

static bool is_visible(const struct schedule *s, const struct thread *thread)
{
	return LIKELY(!s->visibility.hides_switches) ||
	       visibility_has_all_switches(&s->visibility, thread);
}

// This thread takes its CPU offline, which no switch records.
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

// Accounts for the run of the CPU's current thread up to `time`. What runs afterwards is unknown.
static void end_run(struct schedule *s, struct cpu_schedule *cpu, uint64_t time)
{
	if (!cpu->running)
		return;
	uint64_t from = cpu->since - MIN(cpu->since, s->start), to = time - MIN(time, s->start);
	to = MAX(to, from);
	struct thread_schedule *state = state_of(s, cpu->running);
	state->is_running = false;
	if (!cpu->was_visible || !is_visible(s, cpu->running))
		to = from;
	state->cpu_time += to - from;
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
static void add_wakeup(struct schedule *s, struct wakeup wakeup)
{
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

static void add_switch(struct schedule *s, struct cpu_schedule *cpu, const struct event *event)
{
	if (cpu->has_switches && cpu->instance != event->instance)
		return;
	cpu->has_switches = true;
	cpu->instance = event->instance;
	// A thread that was woken before the CPU's first switch may have been running all along.
	const struct thread *before = event->previous;
	if (before && before != cpu->running)
		state_of(s, before)->wake_epoch = 0;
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
	end_run(s, cpu, is_unbroken ? event->time : cpu->since);
	cpu->running = event->next;
	cpu->since = event->time;
	if (!cpu->running)
		return;
	cpu->was_visible = is_visible(s, cpu->running);
	struct thread_schedule *state = state_of(s, cpu->running);
	if (is_waiting(s, state) && event->time >= state->woken_at)
		add_wakeup(s, (struct wakeup){ state->woken_at, event->time - state->woken_at,
					       event->cpu, cpu->running });
	state->wake_epoch = 0;
	state->is_running = true;
}

static void add_waking(struct schedule *s, const struct thread *thread, uint64_t time)
{
	// On a CPU that is not recorded, the thread may be running, or may run unseen.
	if (!thread || !thread->tid || time < s->blind_until || s->visibility.scope->has_cpu_mask ||
	    !is_visible(s, thread))
		return;
	struct thread_schedule *state = state_of(s, thread);
	if (state->is_running || is_waiting(s, state))
		return;
	state->wake_epoch = s->losses + 1;
	state->woken_at = time;
}

// What ran is known only up to the last event before the gap. `lossy` is a CPU, or NO_CPU for all.
static void add_loss(struct schedule *s, uint32_t lossy)
{
	s->losses++;
	for (size_t i = 0; i < s->cpu_count; i++)
		if (s->cpus[i] && (lossy == i || lossy == NO_CPU))
			end_run(s, s->cpus[i], s->cpus[i]->last_event);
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
	const struct value *action = event_operand(event, 1, true);
	return action && span_equal(action->text, span_of_text(name));
}

// The clocks stop between these events: in a suspend to memory or disk, and in one to idle.
static void add_suspend(struct schedule *s, const struct event *event)
{
	const struct value *start = event_operand(event, 0, false);
	if (!start || !(is_action(event, start->number ? "syscore_suspend" : "syscore_resume") ||
			is_action(event, "timekeeping_freeze")))
		return;
	uint64_t from = s->suspended_at;
	s->suspended_at = start->number ? event->time : 0;
	if (start->number || !from || from > event->time)
		return;
	s->suspended += event->time - from;
	s->losses++;
	for (size_t i = 0; i < s->cpu_count; i++) {
		struct cpu_schedule *cpu = s->cpus[i];
		struct thread *running = cpu ? cpu->running : NULL;
		if (!running)
			continue;
		end_run(s, cpu, may_stop_cpu(running) ? cpu->last_event : from);
		if (may_stop_cpu(running))
			continue;
		cpu->running = running;
		cpu->since = cpu->last_event = event->time;
		state_of(s, running)->is_running = true;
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
	else if (role == ROLE_WAKING || role == ROLE_WAKEUP || role == ROLE_WAKEUP_NEW)
		add_waking(s, event->next, event->time);
	else if (role == ROLE_SUSPEND)
		add_suspend(s, event);
	if (cpu->instance == event->instance)
		cpu->last_event = event->time;
}

void schedule_finish(struct schedule *s, uint64_t end)
{
	FOR_EACH(cpu, s->cpus, s->cpu_count)
		if (*cpu && (*cpu)->running)
			end_run(s, *cpu, may_stop_cpu((*cpu)->running) ? (*cpu)->last_event : end);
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
