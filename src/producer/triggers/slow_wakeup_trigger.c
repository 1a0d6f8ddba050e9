// Times how long a thread waits for a CPU, after a wake-up or a preemption.
#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/procfs.h"
#include "base/text.h"
#include "producer/triggers/timed_events.h"
#include "timeline/annotations.h"

enum {
	SLEEPING_STATES = 0xff, // a higher bit of prev_state only says "preempted"
	MAX_RUNNING = 4096,
};

// The fields with a task's id and name.
struct task_fields {
	struct annotation tid, comm;
};

struct slow_wakeup {
	struct timed_events events; // first
	const char *thread;
	uint64_t tid; // `thread` as a number; 0 if it is a name
	struct task_fields woken, previous, next;
	struct annotation prev_state;
	struct map running; // the ids of the threads that are known to be on a CPU
	struct buffer name;
};

static void begin_wait(struct slow_wakeup *state, const struct task_fields *fields,
		       const struct timeline_event *event)
{
	struct timeline_event own = *event;
	own.tid = (uint32_t)annotation_value(&fields->tid, event->record.data);
	field_read_text(&fields->comm.access, event->record, &state->events.batch.layout,
			&state->name);
	bool is_chosen = state->tid ? own.tid == state->tid
				    : fnmatch(state->thread, buffer_text(&state->name), 0) == 0;
	if (own.tid && is_chosen && !map_get(&state->running, own.tid) &&
	    !map_get(&state->events.stopwatch.open, own.tid))
		stopwatch_begin(&state->events.stopwatch, own.tid, &own, span_of(&state->name), 0);
}

static void on_wakeup(void *context, const struct timeline_event *event)
{
	struct slow_wakeup *state = context;
	begin_wait(state, &state->woken, event);
}

// A thread can be woken while it is still running. So a wait that is open when its thread is
// switched out was no real wait.
static void on_switch(void *context, const struct timeline_event *event)
{
	struct slow_wakeup *state = context;
	struct stopwatch *stopwatch = &state->events.stopwatch;
	uint64_t previous = annotation_value(&state->previous.tid, event->record.data);
	uint64_t next = annotation_value(&state->next.tid, event->record.data);
	map_remove(&state->running, previous);
	stopwatch_end(stopwatch, previous, event, false);
	if (!(annotation_value(&state->prev_state, event->record.data) & SLEEPING_STATES))
		begin_wait(state, &state->previous, event);
	if (!map_get(&stopwatch->open, next))
		return;
	stopwatch_end(stopwatch, next, event, true);
	if (state->running.count == MAX_RUNNING) // renamed threads are never seen to stop
		map_clear(&state->running);
	map_set(&state->running, next, true);
}

static void on_loss(struct timed_events *events)
{
	map_clear(&((struct slow_wakeup *)events)->running);
}

// A thread whose CPU time grows was running when it was woken.
static bool has_not_run(struct interval *interval)
{
	AUTO_FREE char *times = procfs_text(interval->tid, "schedstat");
	uint64_t earlier = interval->note;
	interval->note = text_leading_u64(times) + 1;
	return !earlier || earlier == interval->note;
}

static const struct stopwatch_type wait_type = {
	.kind = "slow_wakeup",
	.ended = "waited for a CPU for",
	.unfinished = "was still waiting for a CPU after",
	.names_threads = true,
	.read = timed_events_read,
	.set_asleep = timed_events_set_asleep,
	.is_still_open = has_not_run,
};

static bool find_field(const struct slow_wakeup *state, const struct event_format *format,
		       const char *prefix, const char *name, struct annotation *out)
{
	AUTO_FREE char *full_name = xasprintf("%s%s", prefix, name);
	const struct field_format *field = format_field(format, full_name);
	if (field)
		*out = annotation_of(format, field, &state->events.batch.layout, NULL);
	return field &&
	       (text_equal(name, "comm") ? field_has_trait(&out->access, QUOTED) : out->is_plain);
}

static bool find_task(const struct slow_wakeup *state, const struct event_format *format,
		      const char *prefix, struct task_fields *out)
{
	return find_field(state, format, prefix, "pid", &out->tid) &&
	       find_field(state, format, prefix, "comm", &out->comm);
}

static int add_event(struct slow_wakeup *state, const char *event, struct failure *err)
{
	bool is_switch = text_equal(event, "sched/sched_switch");
	AUTO_FREE char *test = state->tid ? xasprintf("pid == %s", state->thread)
					  : xasprintf("comm ~ \"%s\"", state->thread);
	AUTO_FREE char *either = xasprintf("prev_%s || next_%s", test, test);
	AUTO(format_deinit) struct event_format format = { 0 };
	int result =
		timed_events_add(&state->events, event, is_switch ? either : test, &format, err);
	if (result < 0 || !state->events.timeline)
		return result;
	bool has_fields;
	if (is_switch)
		has_fields = find_task(state, &format, "prev_", &state->previous) &&
			     find_task(state, &format, "next_", &state->next) &&
			     find_field(state, &format, "prev_", "state", &state->prev_state);
	else
		has_fields = find_task(state, &format, "", &state->woken);
	if (!has_fields)
		return refuse(err, "%s has an unusual format", event);
	timeline_listen(state->events.timeline, &format, is_switch ? on_switch : on_wakeup, state);
	return 0;
}

static int create(struct trigger *trigger, struct failure *err)
{
	static const char *const events[] = { "sched/sched_switch", "sched/sched_wakeup",
					      "sched/sched_wakeup_new" };
	struct slow_wakeup *state = trigger->state;
	state->thread = trigger->rule->slow_wakeup->thread;
	if (!text_to_u64(state->thread, &state->tid))
		state->tid = 0;
	state->events.on_loss = on_loss;
	int result = timed_events_open(&state->events, &wait_type, trigger, err);
	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(events); i++)
		result = add_event(state, events[i], err);
	return result < 0 ? result : timed_events_start(&state->events, err);
}

static void destroy(struct trigger *trigger)
{
	struct slow_wakeup *state = trigger->state;
	timed_events_close(trigger);
	map_deinit(&state->running);
	buffer_deinit(&state->name);
}

const struct trigger_type slow_wakeup_trigger = {
	.state_size = sizeof(struct slow_wakeup),
	.create = create,
	.catch_up = timed_events_catch_up,
	.stop = timed_events_stop,
	.destroy = destroy,
};
