#include "analysis/schedule.h"

void schedule_deinit(struct schedule *s)
{
	FOR_EACH(cpu, s->cpus, s->cpu_count)
		free(*cpu);
	free(s->cpus);
	free(s->threads);
	free(s->worst);
	histogram_deinit(&s->latencies);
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

static struct thread *thread_in(struct threads *threads, const struct event *event, int operand)
{
	const struct value *tid = event_operand(event, operand, false);
	return tid ? threads_get(threads, (uint32_t)tid->number, event->cpu) : NULL;
}

static void add_switch(struct schedule *s, struct cpu_schedule *cpu, struct threads *threads,
		       const struct event *event)
{
	if (cpu->has_switches && cpu->instance != event->instance)
		return;
	cpu->has_switches = true;
	cpu->instance = event->instance;
	// A thread that was woken before the CPU's first switch may have been running all along.
	struct thread *before = thread_in(threads, event, 0);
	if (before && !cpu->running)
		state_of(s, before)->wake_epoch = 0;
	// If switches were filtered, the one that stopped the running thread may be missing. The
	// length of its run is then unknown, and is not counted.
	bool is_unbroken = !before || !cpu->running || before->tid == cpu->running->tid;
	end_run(s, cpu, is_unbroken ? event->time : cpu->since);
	cpu->running = thread_in(threads, event, 2);
	cpu->since = event->time;
	if (!cpu->running)
		return;
	struct thread_schedule *state = state_of(s, cpu->running);
	if (is_waiting(s, state) && event->time >= state->woken_at)
		add_wakeup(s, (struct wakeup){ state->woken_at, event->time - state->woken_at,
					       event->cpu, cpu->running });
	state->wake_epoch = 0;
	state->is_running = true;
}

static void add_waking(struct schedule *s, const struct thread *thread, uint64_t time)
{
	if (!thread || !thread->tid)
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

void schedule_add(struct schedule *s, struct threads *threads, const struct event *event)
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
	if (role == ROLE_SWITCH)
		add_switch(s, cpu, threads, event);
	else if (role == ROLE_WAKING || role == ROLE_WAKEUP || role == ROLE_WAKEUP_NEW)
		add_waking(s, thread_in(threads, event, 0), event->time);
	if (cpu->instance == event->instance)
		cpu->last_event = event->time;
}

void schedule_finish(struct schedule *s, uint64_t end)
{
	FOR_EACH(cpu, s->cpus, s->cpu_count)
		if (*cpu)
			end_run(s, *cpu, end);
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
