#include "producer/triggers/timed_events.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/system.h"
#include "config/trigger_rule.h"

#define WATERMARK_PERCENT "40"

struct timed_cpu {
	struct timed_events *owner;
	uint32_t number;
	int fd;		     // negative while the CPU has no buffer
	struct watch *watch; // for the watermark; may be NULL
};

static size_t buffer_pages(const struct timed_events *events)
{
	return (size_t)TRIGGER_DURATION_BUFFER_KB * 1024 / page_capacity(&events->batch.layout) + 2;
}

// Sets *lost_until if records were overwritten. Returns the number of pages.
static size_t read_cpu(struct timed_events *events, struct timed_cpu *cpu, uint64_t *lost_until)
{
	struct page_batch *batch = &events->batch;
	size_t count = 0;
	if (cpu->fd < 0)
		cpu->fd = page_reader_open(&events->instance.control.fs, cpu->number);
	for (bool has_more = cpu->fd >= 0; has_more;) {
		page_reader_read(cpu->fd, batch);
		count += batch->count;
		has_more = !batch->caught_up && count < buffer_pages(events);
		FOR_EACH(page, batch->pages, batch->count) {
			struct page_cursor cursor;
			struct page_loss loss;
			page_open(&cursor, &batch->layout, page->iov_base, &loss);
			if (loss.happened)
				*lost_until = MAX(*lost_until, cursor.timestamp);
			timeline_add_page(events->timeline, cpu->number, page->iov_base, 0, false);
		}
	}
	return count;
}

// Returns the most pages that a CPU had.
static size_t read_cpus(struct timed_events *events, uint64_t until)
{
	uint64_t lost_until = 0;
	size_t most = 0;
	FOR_EACH(cpu, events->cpus, events->cpu_count) {
		size_t count = read_cpu(events, cpu, &lost_until);
		most = MAX(most, count);
	}
	if (lost_until) {
		log_peer_warning(
			"the trigger \"%s\" could not keep up, and may have missed a slow one",
			events->stopwatch.trigger->rule->name);
		timeline_skip_until(events->timeline, lost_until);
		stopwatch_forget(&events->stopwatch);
		if (events->on_loss)
			events->on_loss(events);
	}
	timeline_run(events->timeline, until);
	events->has_records |= most > 0;
	return most;
}

bool timed_events_read(struct stopwatch *stopwatch, uint64_t until)
{
	struct timed_events *events = (struct timed_events *)stopwatch;
	read_cpus(events, until);
	bool has_records = events->has_records;
	events->has_records = false;
	return has_records;
}

static void watch_cpus(struct timed_events *events, int what)
{
	FOR_EACH(cpu, events->cpus, events->cpu_count)
		if (cpu->watch)
			watch_set(cpu->watch, what);
}

void timed_events_set_asleep(struct stopwatch *stopwatch, bool is_asleep)
{
	struct timed_events *events = (struct timed_events *)stopwatch;
	watch_set(events->instance.watch, is_asleep ? UV_READABLE : 0);
	watch_cpus(events, is_asleep ? 0 : UV_READABLE);
}

// Some kernels ignore the watermark. After a wake-up for only a few pages, the watches pause until
// the next check.
static void on_watermark(void *context, int events)
{
	struct timed_cpu *cpu = context;
	if (events & UV_WRITABLE) // an error: the CPU has no buffer
		watch_destroy(TAKE_PTR(cpu->watch));
	else if (read_cpus(cpu->owner, clock_boot_ns()) <= 2)
		watch_cpus(cpu->owner, 0);
}

int timed_events_open(struct timed_events *events, const struct stopwatch_type *type,
		      struct trigger *trigger, struct failure *err)
{
	int result =
		trigger_instance_open(&events->instance, trigger, TRIGGER_DURATION_BUFFER_KB, err);
	if (result < 0 || trigger_is_trial(trigger))
		return result;
	if (!events->instance.has_boot_clock) {
		failure_set(err, 0, "it takes the boot clock of Linux 4.10");
		return -ENODATA;
	}
	struct control *control = &events->instance.control;
	file_write(control->fs.fd, "buffer_percent", O_TRUNC, WATERMARK_PERCENT);
	stopwatch_init(&events->stopwatch, type, trigger);
	events->timeline = timeline_create(&control->layout);
	page_batch_init(&events->batch, &control->layout);
	return 0;
}

int timed_events_add(struct timed_events *events, const char *event, const char *filter,
		     struct event_format *format, struct failure *err)
{
	const struct control *control = &events->instance.control;
	AUTO_FREE char *group = xstrndup(event, strcspn(event, "/"));
	int result = trigger_instance_require(&events->instance, event, filter,
					      "CONFIG_EVENT_TRACING", err);
	if (result < 0 || !events->timeline)
		return result;
	return tracefs_load_format(&control->fs, &control->layout, group, strchr(event, '/') + 1,
				   format, err);
}

int timed_events_start(struct timed_events *events, struct failure *err)
{
	const struct tracefs *fs = &events->instance.control.fs;
	if (!events->timeline)
		return 0;
	// The events were enabled one by one, so some ends may be missing.
	timeline_skip_until(events->timeline, clock_boot_ns());
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(fs);
	events->cpus = xcalloc(cpus.count, sizeof(*events->cpus));
	FOR_EACH(number, cpus.items, cpus.count) {
		struct timed_cpu *cpu = &events->cpus[events->cpu_count++];
		*cpu = (struct timed_cpu){ events, *number, page_reader_open(fs, *number), NULL };
		if (cpu->fd >= 0)
			cpu->watch =
				watch_create(events->stopwatch.trigger->session->controller->loop,
					     cpu->fd, on_watermark, cpu);
	}
	return trigger_instance_watch(&events->instance, stopwatch_wake, &events->stopwatch, err);
}

void timed_events_catch_up(struct trigger *trigger)
{
	stopwatch_catch_up(trigger->state);
}

void timed_events_stop(struct trigger *trigger)
{
	struct timed_events *events = trigger->state;
	FOR_EACH(cpu, events->cpus, events->cpu_count)
		watch_destroy(cpu->watch);
	trigger_instance_stop(&events->instance);
	stopwatch_stop(&events->stopwatch);
}

void timed_events_close(struct trigger *trigger)
{
	struct timed_events *events = trigger->state;
	FOR_EACH(cpu, events->cpus, events->cpu_count)
		close_fd(&cpu->fd);
	free(events->cpus);
	page_batch_deinit(&events->batch);
	timeline_destroy(events->timeline);
	trigger_instance_close(&events->instance);
}
