#include "producer/ftrace/read_schedule.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "producer/ftrace/on_demand.h"
#include "producer/ftrace/pass.h"
#include "producer/ftrace/task_alarm.h"

enum {
	DEFAULT_PERIOD_MS = 100,
	POLLED_PERIOD_MS = 1000, // where the watermark guards against an overrun
	IDLE_PERIOD_MS = 2000,	 // the same, after a pass that found nothing
	DEFAULT_PERCENT = 25,
	REOPEN_MS = 1000, // between attempts to open the pipes of CPUs that had no buffer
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

// The processes that events mention have to be looked up before they exit. So passes may be rare
// only if all tasks are known, and the kernel will tell us of a new one.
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

void read_schedule_begin(struct ftrace_instance *instance)
{
	instance->timer = loop_timer_create(instance->loop, on_timer, instance);
}

void read_schedule_update(struct ftrace_instance *instance)
{
	uint32_t period_ms = 0, percent = 0;
	// Pages wait in the kernel only on the boot clock: on another, a suspend would cost all
	// events before it. The exception is a persistent instance, whose pages must stay there.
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

void read_schedule_end(struct ftrace_instance *instance)
{
	on_demand_end(instance);
	task_alarm_destroy(TAKE_PTR(instance->task_alarm));
	FOR_EACH(pipe, instance->pipes, instance->pipe_count)
		watch_destroy(TAKE_PTR(pipe->watch));
	loop_timer_destroy(TAKE_PTR(instance->timer));
}
