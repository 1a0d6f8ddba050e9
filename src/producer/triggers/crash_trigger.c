// Fires once for each process that a core-dumping signal or the OOM killer ends.
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/procfs.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "producer/triggers/crash_stacks.h"
#include "producer/triggers/trigger_instance.h"

#define HOTPLUG_EVENT "cpuhp_exit"
// Several threads of a process can report its end, and none does so later than this.
#define SAME_CRASH_NS (5 * NS_PER_S)

enum {
	MAX_RECENT = 64,
	MAX_AT_ONCE = 16, // the further crashes of one wake-up are in the snapshot, but not named
	SHORT_PAUSE_MS = 100,
};

struct recent_crash {
	uint32_t pid;
	uint64_t time;
};

struct crash_watch {
	struct trigger_instance instance;
	struct crash_stacks *stacks; // may be NULL
	struct timer *timer;	     // ends a pause
	struct recent_crash recent[MAX_RECENT];
	size_t count, fired_now;
	bool has_hotplug;
};

static bool is_new(struct crash_watch *state, uint32_t pid, uint64_t time)
{
	FOR_EACH(crash, state->recent, MAX_RECENT)
		if (crash->pid == pid && time < crash->time + SAME_CRASH_NS)
			return false;
	state->recent[state->count++ % MAX_RECENT] = (struct recent_crash){ pid, time };
	return true;
}

static const char *value_in(const struct event_line *line, const char *key)
{
	const char *found = strstr(line->text, key);
	return found ? found + strlen(key) : "";
}

static const char *name_of_signal(uint32_t number)
{
	FOR_EACH(signal, core_signals, CORE_SIGNAL_COUNT)
		if (signal->number == (int)number)
			return signal->name;
	return "a signal";
}

static void take_line(void *context, const struct event_line *line)
{
	struct trigger *trigger = context;
	struct crash_watch *state = trigger->state;
	bool is_signal = text_after(line->text, "signal_deliver:");
	state->has_hotplug |= text_after(line->text, HOTPLUG_EVENT) != NULL;
	if ((!is_signal && !text_after(line->text, "mark_victim:")) ||
	    state->fired_now == MAX_AT_ONCE)
		return;
	if (!state->fired_now)
		trigger_keep_events(trigger);
	struct crash crash = { .time = line->time, .tid = line->tid };
	if (is_signal) {
		// A signal from kill() has a code of 0 or less.
		long code = strtol(value_in(line, " code="), NULL, 10);
		crash.signal = (uint32_t)text_leading_u64(value_in(line, " sig="));
		crash.is_fault = code > 0 && code != SI_KERNEL;
		snprintf(crash.comm, sizeof(crash.comm), "%s", or_empty(line->comm));
	} else {
		const char *comm = value_in(line, " comm="), *end = strstr(comm, " total-vm=");
		crash.tid = (uint32_t)text_leading_u64(value_in(line, " pid="));
		snprintf(crash.comm, sizeof(crash.comm), "%.*s", end ? (int)(end - comm) : 0, comm);
	}
	crash_stacks_identify(state->stacks, &crash);
	if (!crash.pid && !trigger->session->source->has_foreign_pids)
		crash.pid = procfs_process_of(crash.tid);
	if (!is_new(state, crash.pid ? crash.pid : crash.tid, crash.time))
		return;
	state->fired_now++;
	crash_stacks_unwind(state->stacks, &crash);
	const char *subject = is_signal ? name_of_signal(crash.signal) : "OOM";
	AUTO_FREE char *what = NULL;
	if (crash.has_address)
		what = xasprintf("%s at address 0x%" PRIx64, subject, crash.address);
	else
		what = xstrdup(is_signal ? subject : "killed for lack of memory");
	trigger_fire(trigger, &(struct trigger_cause){ .kind = "crash",
						       .subject = subject,
						       .what = what,
						       .time = crash.time,
						       .cpu = line->cpu,
						       .lacks_cpu = !is_signal,
						       .tid = crash.tid,
						       .pid = crash.pid,
						       .comm = *crash.comm ? crash.comm : NULL,
						       .signal = is_signal ? crash.signal : SIGKILL,
						       .fault_address = crash.address,
						       .has_fault_address = crash.has_address });
}

static void catch_up(struct trigger *trigger)
{
	struct crash_watch *state = trigger->state;
	state->fired_now = 0;
	trigger_instance_read_lines(&state->instance, take_line, trigger);
}

static void on_record(void *context, int events)
{
	(void)events;
	struct trigger *trigger = context;
	struct crash_watch *state = trigger->state;
	watch_set(state->instance.watch, 0);
	catch_up(trigger);
	timer_start(state->timer, state->fired_now ? TRIGGER_PAUSE_MS : SHORT_PAUSE_MS);
}

static void on_pause_over(void *context)
{
	struct crash_watch *state = context;
	if (state->has_hotplug)
		crash_stacks_follow_hotplug(state->stacks);
	state->has_hotplug = false;
	watch_set(state->instance.watch, UV_READABLE);
}

static int create(struct trigger *trigger, struct failure *err)
{
	struct crash_watch *state = trigger->state;
	struct trigger_instance *instance = &state->instance;
	AUTO_FREE char *filter = trigger_rule_crash_filter();
	int result = trigger_instance_open(instance, trigger, TRIGGER_EVENT_BUFFER_KB, err);
	if (result == 0)
		result = trigger_instance_require(instance, CRASH_SIGNAL_EVENT, filter,
						  "CONFIG_EVENT_TRACING", err);
	if (result == 0)
		result = trigger_instance_require(instance, CRASH_OOM_EVENT, NULL, "Linux 4.13",
						  err);
	if (result < 0 || trigger_is_trial(trigger))
		return result;
	struct failure why;
	if (crash_stacks_create(&state->stacks, trigger, &why) < 0)
		ftrace_session_ignore(trigger->session, "the stacks of crashes", why.message);
	else // perf events do not outlast hotplug, which is also a part of each suspend
		trigger_instance_enable(instance, "cpuhp/" HOTPLUG_EVENT, NULL, &why);
	state->timer = loop_timer_create(trigger->session->controller->loop, on_pause_over, state);
	return trigger_instance_watch(instance, on_record, trigger, err);
}

static void stop(struct trigger *trigger)
{
	struct crash_watch *state = trigger->state;
	trigger_instance_stop(&state->instance);
	loop_timer_destroy(state->timer);
	crash_stacks_stop(state->stacks);
}

static void destroy(struct trigger *trigger)
{
	struct crash_watch *state = trigger->state;
	crash_stacks_destroy(state->stacks);
	trigger_instance_close(&state->instance);
}

const struct trigger_type crash_trigger = {
	.state_size = sizeof(struct crash_watch),
	.create = create,
	.catch_up = catch_up,
	.stop = stop,
	.destroy = destroy,
};
