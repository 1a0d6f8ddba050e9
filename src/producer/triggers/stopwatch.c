#include "producer/triggers/stopwatch.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "base/procfs.h"
#include "base/text.h"
#include "config/trigger_rule.h"

#define MIN_PERIOD_NS (100 * NS_PER_MS)
#define END_WAIT_NS NS_PER_S

enum {
	MAX_OPEN = 1 << 16
};

// NULL for a free slot.
static struct interval *interval_in(const struct map_slot *slot)
{
	return (struct interval *)(uintptr_t)slot->value; // NOLINT(performance-no-int-to-ptr)
}

static void close_interval(struct stopwatch *stopwatch, uint64_t key)
{
	free(map_get_pointer(&stopwatch->open, key));
	map_remove(&stopwatch->open, key);
}

void stopwatch_forget(struct stopwatch *stopwatch)
{
	FOR_EACH(slot, stopwatch->open.slots, stopwatch->open.capacity)
		free(interval_in(slot));
	map_deinit(&stopwatch->open);
}

void stopwatch_begin(struct stopwatch *stopwatch, uint64_t key, const struct timeline_event *event,
		     struct span name, uint32_t pid)
{
	struct interval *interval = map_get_pointer(&stopwatch->open, key);
	if (interval && !interval->is_doubted) {
		interval->depth++;
		return;
	}
	close_interval(stopwatch, key);
	if (!name.data || stopwatch->open.count == MAX_OPEN)
		return;
	interval = xmalloc(sizeof(*interval));
	*interval = (struct interval){
		.start = event->time, .tid = event->tid, .pid = pid, .cpu = event->cpu, .depth = 1
	};
	memcpy(interval->name, name.data, MIN(name.size, sizeof(interval->name) - 1));
	map_set(&stopwatch->open, key, (uintptr_t)interval);
}

// Time in a suspend does not count towards an interval's length.
static void leave_out_suspend(const struct stopwatch *stopwatch, struct interval *interval,
			      uint64_t until)
{
	if (until - interval->start > stopwatch->just_suspended)
		interval->start += stopwatch->just_suspended;
}

void stopwatch_end(struct stopwatch *stopwatch, uint64_t key, const struct timeline_event *event,
		   bool is_real)
{
	struct interval *interval = map_get_pointer(&stopwatch->open, key);
	if (!interval || --interval->depth)
		return;
	const struct interval *slowest = &stopwatch->slowest;
	interval->end = MAX(event->time, interval->start);
	interval->cpu = event->cpu;
	leave_out_suspend(stopwatch, interval, interval->end);
	if (is_real && !interval->has_fired &&
	    interval->end - interval->start >
		    MAX(stopwatch->threshold, slowest->end - slowest->start))
		stopwatch->slowest = *interval;
	close_interval(stopwatch, key);
}

// A process whose main thread has exited is shown as a zombie, while its other threads run.
static bool task_lives(uint32_t id, bool is_process)
{
	AUTO_FREE char *status = procfs_text(id, "status");
	const char *state = status ? text_value_of(status, "State") : NULL;
	return state && (!strchr("ZX", *state) ||
			 (is_process && text_leading_u64(text_value_of(status, "Threads")) > 1));
}

static bool can_end(const struct interval *interval)
{
	return task_lives(interval->tid, false) || task_lives(interval->pid, true);
}

// What a look at the open intervals has found.
struct survey {
	struct interval *overdue; // the oldest
	uint64_t next_due;	  // of the others; UINT64_MAX if there are none
};

// A doubted interval stays until the next check, by which its end has been read if it had one.
static struct survey survey(struct stopwatch *stopwatch, uint64_t now)
{
	struct survey found = { NULL, UINT64_MAX };
	bool may_look_up = !stopwatch->trigger->session->source->has_foreign_pids;
	AUTO_FREE uint64_t *gone = NULL;
	size_t gone_count = 0;
	FOR_EACH(slot, stopwatch->open.slots, stopwatch->open.capacity) {
		struct interval *each = interval_in(slot);
		if (each && each->is_doubted)
			*APPEND(gone, gone_count) = slot->key;
		if (!each || each->is_doubted || each->has_fired)
			continue;
		leave_out_suspend(stopwatch, each, MAX(now, each->start));
		uint64_t due = each->start + stopwatch->threshold;
		if (due < now && may_look_up)
			each->is_doubted =
				!can_end(each) || (stopwatch->type->is_still_open &&
						   !stopwatch->type->is_still_open(each));
		if (due >= now || each->is_doubted)
			found.next_due = MIN(found.next_due, due);
		else if (!found.overdue || each->start < found.overdue->start)
			found.overdue = each;
	}
	FOR_EACH(key, gone, gone_count)
		close_interval(stopwatch, *key);
	return found;
}

// The snapshot also stands for all intervals that are overdue now.
static void fire(struct stopwatch *stopwatch, const struct interval *interval, uint64_t now)
{
	const struct stopwatch_type *type = stopwatch->type;
	uint64_t end = interval->end ? interval->end : now, duration = end - interval->start;
	bool is_short = duration < NS_PER_MS;
	AUTO_FREE char *what = xasprintf(
		"%s %s %.1f %s", interval->name, interval->end ? type->ended : type->unfinished,
		(double)duration / (is_short ? 1e3 : 1e6), is_short ? "us" : "ms");
	trigger_fire(stopwatch->trigger,
		     &(struct trigger_cause){ .kind = type->kind,
					      .subject = interval->name,
					      .what = what,
					      .time = end,
					      .duration = duration,
					      .cpu = interval->cpu,
					      .lacks_cpu = !interval->end,
					      .tid = interval->tid,
					      .comm = type->names_threads ? interval->name : NULL,
					      .is_unfinished = !interval->end });
	stopwatch->slowest = (struct interval){ 0 };
	stopwatch->paused_until = now + TRIGGER_PAUSE_MS * NS_PER_MS;
	FOR_EACH(slot, stopwatch->open.slots, stopwatch->open.capacity) {
		struct interval *each = interval_in(slot);
		if (each && each->start + stopwatch->threshold < now)
			each->has_fired = true;
	}
}

// Reads the new records, fires if an interval is too long, and then sleeps or sets the next check.
// With `may_wait`, firing waits for an open interval's end, and for the pause after the last
// firing.
static void check(struct stopwatch *stopwatch, bool may_wait)
{
	uint64_t now = clock_boot_ns(), suspended = clock_suspended_ns();
	if ((int64_t)(suspended - stopwatch->suspended) > MIN_SUSPEND_NS) {
		stopwatch->just_suspended = suspended - stopwatch->suspended;
		stopwatch->suspended = suspended;
	}
	bool has_records = stopwatch->type->read(stopwatch, now);
	struct survey found = survey(stopwatch, now);
	stopwatch->just_suspended = 0;

	uint64_t period = MAX(stopwatch->threshold, MIN_PERIOD_NS), wait = period;
	const struct interval *slow = stopwatch->slowest.end ? &stopwatch->slowest : found.overdue;
	if (slow) {
		trigger_keep_events(stopwatch->trigger);
		uint64_t due = slow->end ? 0 : slow->start + stopwatch->threshold + END_WAIT_NS;
		if (!may_wait || now >= MAX(due, stopwatch->paused_until))
			fire(stopwatch, slow, now);
		wait = MIN_PERIOD_NS;
	} else if (found.next_due < now + period) {
		wait = MAX(found.next_due, now + period / 2) - now;
	}
	bool is_asleep = !slow && !has_records && found.next_due == UINT64_MAX;
	stopwatch->type->set_asleep(stopwatch, is_asleep);
	if (!is_asleep)
		timer_start(stopwatch->timer, wait / NS_PER_MS + 1);
}

static void on_timer(void *stopwatch)
{
	check(stopwatch, true);
}

void stopwatch_wake(void *context, int events)
{
	(void)events;
	struct stopwatch *stopwatch = context;
	check(stopwatch, true);
	// A wake-up that has found nothing must not spin.
	if (!stopwatch->open.count && !stopwatch->slowest.end) {
		stopwatch->type->set_asleep(stopwatch, false);
		timer_start(stopwatch->timer, MAX(stopwatch->threshold, MIN_PERIOD_NS) / NS_PER_MS);
	}
}

void stopwatch_catch_up(struct stopwatch *stopwatch)
{
	check(stopwatch, false);
}

void stopwatch_init(struct stopwatch *stopwatch, const struct stopwatch_type *type,
		    struct trigger *trigger)
{
	*stopwatch = (struct stopwatch){
		.type = type,
		.trigger = trigger,
		.threshold = trigger_rule_threshold_ns(trigger->rule),
		.timer = loop_timer_create(trigger->session->controller->loop, on_timer, stopwatch),
		.suspended = clock_suspended_ns(),
	};
}

void stopwatch_stop(struct stopwatch *stopwatch)
{
	loop_timer_destroy(stopwatch->timer);
	stopwatch_forget(stopwatch);
}
