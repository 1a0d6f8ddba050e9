#include "producer/ftrace/on_demand.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "ftrace/control/stats.h"
#include "producer/ftrace/backlog.h"
#include "producer/ftrace/pass.h"
#include "producer/ftrace/suspend.h"

enum {
	// A part has at most this many pages of one CPU. It covers a share of the time that is
	// left, so a limit on a snapshot's age cuts about as finely at any age.
	PART_PAGES = 32,
	PART_SHARE = 16,
	MIN_PART_MS = 100,
	CLONE_WAIT_MS = 5000, // for the clone that a trigger asks for
	// Translating would slow down the processes that pass the trigger on.
	AFTER_TRIGGER_MS = 100,
};

struct cpu_backlog {
	struct page_queue pages;
	uint64_t overwritten_until; // 0 once the subscribers have been told
	uint64_t overrun;	    // the kernel's counter, at the latest take
};

struct on_demand {
	uint64_t taken_at;	// of the latest take, or of the beginning
	uint64_t previous_take; // no event of the backlog is older
	// Normally, overwriting is no loss, and all older events are dropped. Until this time a
	// clone is awaited, so they are kept, and overwriting is a loss.
	uint64_t kept_until;
	uint64_t dropped_events; // read, and then dropped in that way
	uint64_t to_boot;	 // from the trace clock, at the latest take
	uint64_t suspended;	 // clock_suspended_ns, at the latest take
	uint64_t slept;		 // between that take and the one before
	bool has_backlog, is_disturbed;
	struct cpu_backlog cpus[]; // one for each pipe
};

static void note_overruns(struct ftrace_instance *instance)
{
	FOR_EACH(cpu, instance->on_demand->cpus, instance->pipe_count) {
		struct cpu_stats stats;
		if (cpu_stats_read(&instance->control.fs, cpu->pages.cpu, &stats))
			cpu->overrun = stats.overrun;
	}
}

// True if the trace clock has stood still in a suspend since the last call.
static bool read_clocks(struct ftrace_instance *instance)
{
	struct on_demand *state = instance->on_demand;
	uint64_t to_boot = state->to_boot, suspended = state->suspended;
	state->to_boot = instance_clock_to_boot(&instance->control.clock, &instance->control.fs);
	state->suspended = clock_suspended_ns();
	instance->pass_clock = (struct pass_clock){ 0 }; // the pages are shifted
	int64_t slept = (int64_t)(state->suspended - suspended);
	state->slept = slept > MIN_SUSPEND_NS ? (uint64_t)slept : 0;
	return state->slept && (int64_t)(state->to_boot - to_boot) > MIN_SUSPEND_NS;
}

// Nothing tells how long each of several suspends has lasted, so the events before the last have no
// known times.
static void drop_until_resume(struct ftrace_instance *instance)
{
	struct on_demand *state = instance->on_demand;
	const struct control *control = &instance->control;
	AUTO(format_deinit) struct event_format format = { 0 };
	uint64_t until = state->previous_take;
	tracefs_load_format(&control->fs, &control->layout, SUSPEND_GROUP, SUSPEND_EVENT, &format,
			    &(struct failure){ 0 });
	FOR_EACH(cpu, state->cpus, instance->pipe_count)
		until = MAX(MAX(until, cpu->overwritten_until),
			    page_queue_find_last(&cpu->pages, &control->layout, format.id));
	FOR_EACH(cpu, state->cpus, instance->pipe_count) {
		state->dropped_events += page_queue_drop(&cpu->pages, &control->layout, until);
		cpu->overwritten_until = until;
	}
}

void on_demand_begin(struct ftrace_instance *instance)
{
	struct on_demand *state =
		xcalloc(1, sizeof(*state) + instance->pipe_count * sizeof(*state->cpus));
	for (size_t i = 0; i < instance->pipe_count; i++)
		state->cpus[i].pages.cpu = instance->pipes[i].cpu;
	state->taken_at = instance->read_until;
	instance->on_demand = state;
	instance->check.counters.overwrites = true;
	read_clocks(instance);
	note_overruns(instance);
	// The timer finds no backlog, and so frees the kernel's symbols.
	timer_start(instance->backlog_timer, 0);
}

void on_demand_end(struct ftrace_instance *instance)
{
	AUTO_FREE struct on_demand *state = TAKE_PTR(instance->on_demand);
	if (!state)
		return;
	FOR_EACH(cpu, state->cpus, instance->pipe_count)
		page_queue_deinit(&cpu->pages);
	instance->check.counters.overwrites = false;
}

// The subscribers learn of losses only after the events that were taken with them.
static void check(struct ftrace_instance *instance, bool is_tracing)
{
	instance->on_demand->is_disturbed |=
		instance_check_run(&instance->check, &instance->control, is_tracing);
}

static void undo_clock_step(struct ftrace_instance *instance, struct cpu_backlog *cpu)
{
	const struct on_demand *state = instance->on_demand;
	struct control *control = &instance->control;
	struct clock_step *step = &instance->pipes[cpu - state->cpus].clock_step;
	if (state->slept && control->clock.id == FTRACE_CLOCK_UNSPECIFIED &&
	    tracefs_is_live(&control->fs)) {
		suspend_undo_step(step, &cpu->pages, control, state->slept);
		return;
	}
	FOR_EACH_LINKED(page, cpu->pages.first_new)
		clock_step_follow(step, &control->layout, page->bytes);
}

// All CPUs are read before any page is looked at, so that they end at about the same time.
static void read_cpus(struct ftrace_instance *instance, bool from_spare, bool may_drop)
{
	struct on_demand *state = instance->on_demand;
	struct control *control = &instance->control;
	struct instance_check *check = &instance->check;
	for (size_t i = 0; i < instance->pipe_count; i++) {
		const struct cpu_pipe *pipe = &instance->pipes[i];
		AUTO_CLOSE int spare =
			from_spare ? page_reader_open_spare(&control->fs, pipe->cpu) : -1;
		page_queue_read(&state->cpus[i].pages, from_spare ? spare : pipe->fd,
				&instance->batch, instance->buffer_pages + 1);
	}
	FOR_EACH(cpu, state->cpus, instance->pipe_count) {
		undo_clock_step(instance, cpu);
		page_queue_shift(&cpu->pages, &control->layout, state->to_boot);
		struct dropped_pages dropped = { .until = cpu->overwritten_until };
		struct page_counts seen =
			page_queue_count(&cpu->pages, &control->layout, may_drop ? &dropped : NULL);
		cpu->overwritten_until = MIN(dropped.until, clock_boot_ns());
		state->dropped_events += dropped.records;
		counters_add_pages(&check->counters, &control->fs, cpu->pages.cpu, seen,
				   &check->losses);
		if (from_spare)
			counters_add_swapped(&check->counters, cpu->pages.cpu, seen);
	}
}

// Moves the kernel's pages into the backlog. The kernel counts an event just before it can be read,
// so the reading is repeated a few times while the counters say that events are missing.
static void take(struct ftrace_instance *instance, bool is_tracing)
{
	struct on_demand *state = instance->on_demand;
	struct control *control = &instance->control;
	struct counters *counters = &instance->check.counters;
	uint64_t now = clock_boot_ns();
	bool may_drop = !state->has_backlog && now >= state->kept_until;
	if (!state->has_backlog)
		state->previous_take = state->taken_at;
	state->taken_at = now;
	state->has_backlog = true;
	bool has_slept = read_clocks(instance);
	pass_open_pipes(instance, NULL);

	counters_note_due(counters, &control->fs);
	if (control->has_spare)
		check(instance, is_tracing); // while these counters can still be read
	bool has_swapped =
		control->has_spare && file_write(control->fs.fd, "snapshot", O_TRUNC, "1") == 0;
	if (has_swapped)
		guard_ignore(instance->check.guard, "snapshot");
	for (int attempt = 1;; attempt++) {
		read_cpus(instance, has_swapped, may_drop);
		if (!has_swapped)
			check(instance, is_tracing);
		if (!instance->check.is_current || !counters_have_overdue(counters))
			break;
		if (attempt == PASS_READ_ATTEMPTS)
			counters_give_up_overdue(counters, &instance->check.losses);
		usleep(PASS_WRITER_PAUSE_US);
	}
	if (has_swapped) {
		// An event that was being written at the swap has been finished by now.
		read_cpus(instance, true, may_drop);
		counters_end_swap(counters, &control->fs);
		check(instance, is_tracing);
	}
	if (has_slept)
		drop_until_resume(instance);
	note_overruns(instance);
}

void on_demand_take(struct ftrace_instance *instance, enum take_cause cause)
{
	struct on_demand *state = instance->on_demand;
	bool was_idle = !state->has_backlog;
	take(instance, true);
	if (cause == TAKE_FOR_CLONE) {
		state->kept_until = 0;
		timer_start(instance->backlog_timer, 0);
		return;
	}
	state->kept_until = state->taken_at + CLONE_WAIT_MS * NS_PER_MS;
	if (was_idle)
		timer_start(instance->backlog_timer, AFTER_TRIGGER_MS);
}

void on_demand_read_all(struct ftrace_instance *instance, bool is_tracing)
{
	take(instance, is_tracing);
	while (instance->on_demand->has_backlog)
		on_demand_translate_part(instance);
}

void on_demand_check(struct ftrace_instance *instance)
{
	struct losses before = instance->check.losses;
	check(instance, true);
	if (memcmp(before.by, instance->check.losses.by, sizeof(before.by)) != 0 ||
	    before.ongoing != instance->check.losses.ongoing)
		on_demand_read_all(instance, true);
	else if (!instance->on_demand->has_backlog)
		pass_share_losses(instance);
}

uint64_t on_demand_next_part(const struct ftrace_instance *instance)
{
	const struct on_demand *state = instance->on_demand;
	const struct page_layout *layout = &instance->control.layout;
	if (!state || !state->has_backlog)
		return 0;
	uint64_t start = state->taken_at, end = state->taken_at;
	FOR_EACH(cpu, state->cpus, instance->pipe_count) {
		start = MIN(start, page_queue_time(&cpu->pages, layout, 0));
		end = MIN(end, page_queue_time(&cpu->pages, layout, PART_PAGES));
	}
	end = MIN(end,
		  start + MAX((state->taken_at - start) / PART_SHARE, MIN_PART_MS * NS_PER_MS));
	return MAX(MAX(end, start), 1);
}

static uint64_t overwritten_until(const struct ftrace_instance *instance)
{
	uint64_t until = 0;
	FOR_EACH(cpu, instance->on_demand->cpus, instance->pipe_count)
		until = MAX(until, cpu->overwritten_until);
	return until;
}

bool on_demand_has_overwritten(const struct ftrace_instance *instance)
{
	return overwritten_until(instance);
}

static void tell_overwritten(struct ftrace_instance *instance)
{
	struct on_demand *state = instance->on_demand;
	uint64_t until = overwritten_until(instance);
	if (!until)
		return;
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (!subscriber->started)
			continue;
		subscriber->on_overwritten(subscriber, MAX(until, state->previous_take));
		FOR_EACH(cpu, state->cpus, instance->pipe_count)
			if (cpu->overwritten_until)
				translator_skip_until(subscriber->translator, cpu->pages.cpu,
						      cpu->overwritten_until);
	}
	FOR_EACH(cpu, state->cpus, instance->pipe_count)
		cpu->overwritten_until = 0;
}

void on_demand_translate_part(struct ftrace_instance *instance)
{
	struct on_demand *state = instance->on_demand;
	uint64_t until = on_demand_next_part(instance);
	bool is_last = until == state->taken_at;
	tell_overwritten(instance);
	instance->pass_until = MAX(until, state->previous_take);
	instance->is_passing_backlog = true;
	state->has_backlog = !is_last;
	pass_begin(instance);
	uint8_t *page = instance->batch.pages[0].iov_base;
	instance->batch.caught_up = true;
	FOR_EACH(cpu, state->cpus, instance->pipe_count) {
		while (page_queue_take(&cpu->pages, &instance->control.layout,
				       is_last ? UINT64_MAX : until, page))
			pass_hand_page(instance, cpu->pages.cpu, page);
		if (is_last && cpu->pages.fault) {
			pass_hand_fault(instance, cpu->pages.cpu, cpu->pages.fault);
			cpu->pages.fault = 0;
		}
	}
	pass_end(instance);
	instance->is_passing_backlog = false;
	if (!is_last)
		return;
	instance->read_until = state->taken_at;
	if (state->is_disturbed)
		pass_mark_gap(instance);
	state->is_disturbed = false;
	pass_share_losses(instance);
	pass_announce_counts(instance);
	memory_release();
}

struct unread_events on_demand_unread(const struct ftrace_instance *instance)
{
	const struct on_demand *state = instance->on_demand;
	struct unread_events unread = {
		state->dropped_events + instance->check.counters.overwritten, 0
	};
	FOR_EACH(cpu, state->cpus, instance->pipe_count) {
		struct cpu_stats stats;
		if (!cpu_stats_read(&instance->control.fs, cpu->pages.cpu, &stats))
			continue;
		unread.count += stats.entries;
		if (stats.overrun != cpu->overrun)
			unread.complete_since =
				MAX(unread.complete_since, stats.oldest_event_ns + state->to_boot);
	}
	return unread;
}
