#include "producer/ftrace/instance.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/random.h"
#include "base/system.h"
#include "ftrace/control/markers.h"
#include "producer/ftrace/on_demand.h"
#include "producer/ftrace/pass.h"
#include "producer/ftrace/task_alarm.h"

enum {
	DEFAULT_PERIOD_MS = 100,
	POLLED_PERIOD_MS = 1000, // where the watermark guards against an overrun
	IDLE_PERIOD_MS = 2000,	 // the same, after a pass that found nothing
	DEFAULT_PERCENT = 25,
	GUARD_DELAY_MS = 20, // lets the writes of another program's one command arrive together
	REOPEN_MS = 1000,    // between attempts to open the pipes of CPUs that had no buffer
	UNKNOWN_BUFFER_KB = 64 << 10, // the size that a flush assumes if tracefs hides the real one
};

// The smaller of two settings, of which 0 means not set.
static uint32_t min_nonzero(uint32_t a, uint32_t b)
{
	if (a == 0)
		return b;
	if (b == 0)
		return a;
	return MIN(a, b);
}

static void on_watermark(void *context, int events);

static void pause_watches(struct ftrace_instance *instance)
{
	FOR_EACH(pipe, instance->pipes, instance->pipe_count)
		if (pipe->watch)
			watch_set(pipe->watch, 0);
}

// Watches the pipes if there is a watermark. True if every open pipe is now watched.
static bool update_watches(struct ftrace_instance *instance)
{
	if (!instance->percent) {
		pause_watches(instance);
		return false;
	}
	bool all_watched = true;
	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		if (pipe->fd < 0 || pipe->has_no_buffer)
			continue;
		if (!pipe->watch)
			pipe->watch = watch_create(instance->loop, pipe->fd, on_watermark, pipe);
		if (pipe->watch)
			watch_set(pipe->watch, UV_READABLE);
		else
			all_watched = false;
	}
	return all_watched;
}

// A period that a session has set comes first.
static void schedule_pass(struct ftrace_instance *instance, uint32_t period_ms)
{
	instance->is_timer_slow = period_ms > DEFAULT_PERIOD_MS;
	timer_start_aligned(instance->timer, instance->period_ms ? instance->period_ms : period_ms);
}

static void schedule_pass_in(struct ftrace_instance *instance, uint32_t delay_ms)
{
	instance->is_timer_slow = false;
	timer_start(instance->timer, delay_ms);
}

static void on_watermark(void *context, int events)
{
	struct cpu_pipe *pipe = context;
	struct ftrace_instance *instance = pipe->instance;
	if (events & UV_WRITABLE) { // an error, which has stopped this watch alone
		pipe->has_no_buffer = true;
		return;
	}
	struct pass_result result = pass_read(instance);
	// Older kernels ignore the watermark, and wake us for a single event. So after a pass that
	// found much less than the watermark, the watches pause until the timer fires.
	size_t watermark =
		MIN(instance->buffer_pages * instance->percent / 100, pass_page_limit(instance));
	if (result.most_pages <= MAX(watermark / 2, 1)) {
		pause_watches(instance);
		schedule_pass_in(instance, min_nonzero(instance->period_ms, DEFAULT_PERIOD_MS));
	}
	if (!result.caught_up)
		schedule_pass_in(instance, 0);
}

static void on_task_change(void *context)
{
	struct ftrace_instance *instance = context;
	if (instance->is_timer_slow)
		schedule_pass(instance, DEFAULT_PERIOD_MS);
}

// The processes that events mention have to be looked up before they exit.
static bool observers_can_wait(struct ftrace_instance *instance)
{
	FOR_EACH_LINKED(subscriber, instance->subscribers)
		if (subscriber->started && !subscriber->knows_all_tasks)
			return false;
	if (!tracefs_is_live(&instance->control.fs))
		return false;
	if (!instance->task_alarm)
		instance->task_alarm = task_alarm_create(instance->loop, on_task_change, instance);
	return task_alarm_set(instance->task_alarm);
}

// A wake-up costs as much as thousands of events, so the timer is slow if the kernel wakes us
// before any buffer overruns.
static void on_timer(void *context)
{
	struct ftrace_instance *instance = context;
	if (uv_now(instance->loop) - instance->pipes_tried_ms >= REOPEN_MS)
		pass_open_pipes(instance, NULL);
	struct pass_result result = pass_read(instance);
	if (!result.caught_up) {
		// While we are behind, a watch would only report what we are about to read anyway.
		pause_watches(instance);
		schedule_pass_in(instance, 0);
		return;
	}
	bool may_be_slow = update_watches(instance) && instance->poll_is_reliable &&
			   !instance->period_ms &&
			   (!result.observed || observers_can_wait(instance));
	bool is_idle = !result.most_pages;
	FOR_EACH_LINKED(subscriber, instance->subscribers)
		is_idle &= !subscriber->is_streamed;
	uint32_t slow_period_ms = is_idle ? IDLE_PERIOD_MS : POLLED_PERIOD_MS;
	schedule_pass(instance, may_be_slow ? slow_period_ms : DEFAULT_PERIOD_MS);
}

static void read_all(struct ftrace_instance *instance, bool is_tracing)
{
	if (instance->on_demand)
		on_demand_read_all(instance, is_tracing);
	else
		pass_read_all(instance, is_tracing);
}

void ftrace_instance_read_all(struct ftrace_instance *instance)
{
	read_all(instance, true);
}

void ftrace_instance_flush(struct ftrace_instance *instance)
{
	if (instance->on_demand)
		on_demand_check(instance);
	else
		pass_read_all(instance, true);
}

static void on_guard_timer(void *context)
{
	struct ftrace_instance *instance = context;
	if (instance->on_demand)
		on_demand_check(instance);
	else
		pass_read_after_change(instance);
	watch_set(instance->guard_watch, UV_READABLE);
}

static void on_guard_readable(void *context, int events)
{
	(void)events;
	struct ftrace_instance *instance = context;
	watch_set(instance->guard_watch, 0);
	timer_start(instance->guard_timer, GUARD_DELAY_MS);
}

// Applies the shortest period and the lowest watermark that any started session asks for.
static void update_schedule(struct ftrace_instance *instance)
{
	uint32_t period_ms = 0, percent = 0;
	// On any other clock a suspend costs all events before it. A persistent instance has no
	// choice.
	bool is_on_demand = (instance->control.clock.id == FTRACE_CLOCK_UNSPECIFIED ||
			     (instance->control.is_persistent && !instance->control.preserved)) &&
			    !instance->control.read_only;
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (subscriber->started) {
			period_ms = min_nonzero(period_ms, subscriber->drain_period_ms);
			percent = min_nonzero(percent, subscriber->drain_buffer_percent);
			is_on_demand &= subscriber->reads_on_demand;
		}
	}
	if (is_on_demand) {
		pause_watches(instance);
		timer_stop(instance->timer);
		instance->is_timer_slow = false;
		if (!instance->on_demand)
			on_demand_begin(instance);
		return;
	}
	on_demand_end(instance);
	bool was_requested = percent != 0;
	if (!percent && !period_ms && instance->poll_is_reliable)
		percent = DEFAULT_PERCENT;
	if (instance->control.read_only)
		percent = 0;

	struct control *control = &instance->control;
	AUTO_FREE char *text = xasprintf("%" PRIu32, percent);
	struct failure err;
	if (percent && percent != instance->percent &&
	    undo_set(&control->undo, &control->fs, "buffer_percent", text, NULL, &err) < 0) {
		if (was_requested)
			log_warning("drain_buffer_percent has no effect: %s", err.message);
		percent = 0;
	}
	instance->percent = percent;
	instance->period_ms = period_ms;
	update_watches(instance);
	schedule_pass(instance, DEFAULT_PERIOD_MS);
}

static void close_pipes(struct ftrace_instance *instance)
{
	on_demand_end(instance);
	task_alarm_destroy(TAKE_PTR(instance->task_alarm));
	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		watch_destroy(pipe->watch);
		close_fd(&pipe->fd);
	}
	free(TAKE_PTR(instance->pipes));
	instance->pipe_count = 0;
	page_batch_deinit(&instance->batch);
	loop_timer_destroy(TAKE_PTR(instance->timer));
	watch_destroy(TAKE_PTR(instance->guard_watch));
	loop_timer_destroy(TAKE_PTR(instance->guard_timer));
	instance_check_end(&instance->check);
}

static int open_pipes(struct ftrace_instance *instance, struct failure *err)
{
	const struct control *control = &instance->control;
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(&control->fs);
	FOR_EACH(cpu, cpus.items, cpus.count) {
		if (*cpu >= TRANSLATOR_MAX_CPUS) {
			log_warning("CPUs from %d up are not read: Perfetto would refuse the trace",
				    TRANSLATOR_MAX_CPUS);
			break;
		}
		*APPEND(instance->pipes, instance->pipe_count) =
			(struct cpu_pipe){ .instance = instance, .cpu = *cpu, .fd = -1 };
	}
	int error = ENOENT;
	if (!pass_open_pipes(instance, &error))
		return fail(err, error, "cannot open any %s/per_cpu/cpuN/trace_pipe_raw",
			    control->fs.path);
	// These two errors only mean that a CPU has no buffer.
	if (error != ENOENT && error != ENODEV)
		log_warning("some CPUs of %s cannot be read: %s", control->fs.path,
			    strerror(error));

	page_batch_init(&instance->batch, &control->layout);
	uint64_t buffer_kb = MAX(control_buffer_kb(control), control->requested_kb);
	if (!buffer_kb)
		buffer_kb = UNKNOWN_BUFFER_KB;
	instance->buffer_pages = (size_t)(buffer_kb * 1024 / page_capacity(&control->layout));
	return 0;
}

static int set_tracing(struct ftrace_instance *instance, bool on, struct failure *err)
{
	int result = control_set_tracing(&instance->control, on, err);
	guard_ignore(instance->check.guard, "tracing_on");
	return result;
}

static int begin_tracing(struct ftrace_instance *instance, struct failure *err)
{
	instance_check_begin(&instance->check, &instance->control);
	instance->timer = loop_timer_create(instance->loop, on_timer, instance);
	instance->guard_timer = loop_timer_create(instance->loop, on_guard_timer, instance);
	instance->guard_watch = watch_create(instance->loop, guard_fd(instance->check.guard),
					     on_guard_readable, instance);
	if (instance->guard_watch)
		watch_set(instance->guard_watch, UV_READABLE);

	// A first reading, against which a suspend before the first pass shows.
	instance_clock_read(&instance->control.clock, &instance->control.fs, &instance->pass_clock);
	instance->read_until = instance->control.preserved ? 0 : clock_boot_ns();
	int result = open_pipes(instance, err);
	return result < 0 ? result : set_tracing(instance, true, err);
}

// An instance that takes copies of markers while it is stopped keeps them from all others. So it
// takes them only while it is tracing.
static int set_copying(struct ftrace_instance *instance, bool on, struct failure *err)
{
	struct control *control = &instance->control;
	int result = undo_set(&control->undo, &control->fs, MARKERS_COPY_OPTION, on ? "1" : "0",
			      "0", err);
	guard_ignore(instance->check.guard, MARKERS_COPY_OPTION);
	return result;
}

int ftrace_instance_start(struct subscriber *subscriber, struct failure *err)
{
	struct ftrace_instance *instance = subscriber->instance;
	if (subscriber->wants_markers)
		guard_add_markers(instance->check.guard, subscriber->copies_markers);
	if (instance->pipe_count) {
		// The buffer's events are from before this session, and go only to the others.
		read_all(instance, true);
	} else {
		int result = begin_tracing(instance, err);
		if (result == 0 && subscriber->copies_markers)
			result = set_copying(instance, true, err);
		if (result < 0) {
			close_pipes(instance);
			return result;
		}
	}
	subscriber->started = subscriber->has_ever_started = true;
	subscriber->losses_at_start = instance->check.losses;
	pass_check(instance, true);
	update_schedule(instance);
	return 0;
}

void ftrace_instance_stop(struct subscriber *subscriber)
{
	struct ftrace_instance *instance = subscriber->instance;
	bool is_last = true;
	FOR_EACH_LINKED(other, instance->subscribers)
		if (other != subscriber && other->started)
			is_last = false;

	struct failure err;
	if (is_last) {
		// While the settings are still those of the recording.
		if (instance->on_demand)
			on_demand_check(instance);
		else
			pass_check(instance, true);
		if ((subscriber->copies_markers && set_copying(instance, false, &err) < 0) ||
		    set_tracing(instance, false, &err) < 0)
			log_warning("%s", err.message);
	}
	read_all(instance, !is_last);
	subscriber->started = false;
	if (is_last)
		close_pipes(instance);
	else
		update_schedule(instance);
}

void ftrace_instance_begin_change(struct ftrace_instance *instance)
{
	if (instance->change_count++ == 0 && instance->check.guard)
		guard_forget_events(instance->check.guard);
}

void ftrace_instance_end_change(struct ftrace_instance *instance)
{
	bool is_needed = false;
	FOR_EACH_LINKED(subscriber, instance->subscribers)
		is_needed |= !subscriber->is_leaving && !instance->control.is_trial;
	if (is_needed && !instance->check.guard)
		instance->check.guard = guard_create(&instance->control);
	if (--instance->change_count == 0 && is_needed)
		guard_add_events(instance->check.guard);
}

void ftrace_instance_update_syscalls(struct ftrace_instance *instance)
{
	AUTO(map_deinit) struct map numbers = { 0 };
	bool wants_all = false;
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (subscriber->syscalls) {
			FOR_EACH(slot, subscriber->syscalls->slots, subscriber->syscalls->capacity)
				if (slot->value)
					map_set(&numbers, slot->key, true);
		} else if (subscriber->wants_syscalls) {
			wants_all = true;
		}
	}
	control_filter_syscalls(&instance->control, wants_all ? NULL : &numbers);
}

void ftrace_instance_add(struct ftrace_instance *instance, struct subscriber *subscriber)
{
	subscriber->instance = instance;
	subscriber->next = instance->subscribers;
	instance->subscribers = subscriber;
}

void ftrace_instance_remove(struct subscriber *subscriber)
{
	struct ftrace_instance *instance = TAKE_PTR(subscriber->instance);
	UNLINK(instance->subscribers, subscriber);
	ftrace_instance_update_syscalls(instance);
}

int ftrace_instance_create(struct ftrace_instance **out, uv_loop_t *loop, const struct tracefs *top,
			   const char *name, struct failure *err)
{
	struct ftrace_instance *instance = xcalloc(1, sizeof(*instance));
	instance->name = xstrdup(name);
	instance->loop = loop;
	// Before that, a watermark's wake-up can go missing.
	instance->poll_is_reliable = system_kernel_is_at_least(6, 9);
	random_fill(&instance->tag, sizeof(instance->tag));

	int result = control_init(&instance->control, top, name, err);
	if (result < 0)
		ftrace_instance_destroy(instance, NULL);
	else
		*out = instance;
	return result;
}

void ftrace_instance_restore(struct ftrace_instance *instance)
{
	guard_destroy(TAKE_PTR(instance->check.guard));
	undo_all(&instance->control.undo, NULL);
}

void ftrace_instance_destroy(struct ftrace_instance *instance, struct job_lock *lock)
{
	// Removing a probe can wipe the buffer, so the claim is kept until that is done.
	undo_all(&instance->definitions, lock);
	probe_registry_deinit(&instance->probes);
	probe_registry_deinit(&instance->sampled_probes);
	control_deinit(&instance->control);
	map_deinit(&instance->record_sizes);
	free(instance->name);
	free(instance);
}
