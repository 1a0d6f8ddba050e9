#include "producer/ftrace/task_alarm.h"

#include "base/alloc.h"
#include "perf/process_events.h"

struct task_alarm {
	struct process_events *events; // NULL if the kernel has refused
	void (*ring)(void *context);
	void *context;
	bool has_changes, is_set;
};

static void on_record(void *context, uint32_t cpu, uint64_t time, struct span record)
{
	(void)cpu, (void)time, (void)record;
	struct task_alarm *alarm = context;
	alarm->has_changes = true;
	if (!alarm->is_set)
		return;
	alarm->is_set = false;
	process_events_watch(alarm->events, false);
	alarm->ring(alarm->context);
}

struct task_alarm *task_alarm_create(uv_loop_t *loop, void (*ring)(void *context), void *context)
{
	struct task_alarm *alarm = xmalloc(sizeof(*alarm));
	*alarm = (struct task_alarm){ .ring = ring, .context = context };
	const struct process_events_options options = { .topic = PROCESS_EVENTS_ANY_TASK,
							.loop = loop,
							.on_record = on_record,
							.context = alarm };
	if (process_events_create(&alarm->events, &options, &(struct failure){ 0 }) == 0)
		process_events_watch(alarm->events, false);
	return alarm;
}

void task_alarm_destroy(struct task_alarm *alarm)
{
	if (alarm)
		process_events_destroy(alarm->events);
	free(alarm);
}

// A record that comes just before the loop begins to watch a ring wakes nobody. The next call finds
// it.
bool task_alarm_set(struct task_alarm *alarm)
{
	if (!alarm->events)
		return false;
	process_events_drain(alarm->events);
	bool was_set = alarm->is_set;
	alarm->is_set = !alarm->has_changes;
	alarm->has_changes = false;
	if (alarm->is_set && !was_set)
		process_events_watch(alarm->events, true);
	return was_set;
}
