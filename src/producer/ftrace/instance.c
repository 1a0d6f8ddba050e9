#include "producer/ftrace/instance.h"

#include <inttypes.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"

enum {
	DEFAULT_PERIOD_MS = 100,
	POLLED_PERIOD_MS = 1000, // where the watermark guards against an overrun
	DEFAULT_PERCENT = 25,
	// The most that one pass reads from one CPU, so that a busy CPU holds up neither the others
	// nor the service's commands.
	PASS_BYTES = 1 << 20,
	REOPEN_MS = 1000, // between attempts to open the pipes of CPUs that had no buffer
	UNKNOWN_BUFFER_KB = 64 << 10, // the size that a flush assumes if tracefs hides the real one
};

// One CPU's trace_pipe_raw.
struct cpu_pipe {
	uint32_t cpu;
	int fd; // negative while the CPU has no buffer
	struct watch *watch;
	bool failing; // the latest read ended in a fault
};

struct pass_result {
	size_t most_pages; // taken from any one CPU
	bool caught_up;	   // no CPU has pages left
	bool observed;	   // another data source looks up what the events mention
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

// Returns the number of pages read.
static size_t drain_cpu(struct ftrace_instance *instance, struct cpu_pipe *pipe, size_t page_limit)
{
	struct page_batch *batch = &instance->batch;
	size_t pages = 0;
	do {
		page_reader_read(pipe->fd, batch);
		pages += batch->count;
		// A lasting fault is reported once, not on every pass.
		bool new_fault = batch->fault && !pipe->failing;
		pipe->failing = batch->fault;
		FOR_EACH_LINKED(subscriber, instance->subscribers) {
			if (!subscriber->started)
				continue;
			FOR_EACH(page, batch->pages, batch->count)
				translator_add_page(subscriber->translator, pipe->cpu,
						    page->iov_base);
			subscriber->on_pages(subscriber, pipe->cpu, batch);
			if (new_fault)
				translator_add_fault(subscriber->translator, pipe->cpu,
						     batch->fault);
		}
	} while (!batch->caught_up && pages < page_limit);
	return pages;
}

static size_t pass_page_limit(const struct ftrace_instance *instance)
{
	return MAX(PASS_BYTES / instance->control.layout.size, instance->batch.capacity);
}

static struct pass_result read_pass(struct ftrace_instance *instance)
{
	struct pass_clock clock = control_read_clock(&instance->control);
	struct pass_result result = { .caught_up = true };
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (!subscriber->started)
			continue;
		struct ftrace_metadata *metadata = subscriber->before_pass(subscriber);
		if (metadata)
			result.observed = true;
		translator_begin_pass(subscriber->translator, clock, metadata);
	}

	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		if (pipe->fd < 0)
			continue;
		size_t pages = drain_cpu(instance, pipe, pass_page_limit(instance));
		result.most_pages = MAX(result.most_pages, pages);
		if (!instance->batch.caught_up)
			result.caught_up = false;
	}

	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (subscriber->started) {
			translator_end_pass(subscriber->translator);
			subscriber->after_pass(subscriber);
		}
	}
	return result;
}

// A CPU that has never been online may have a folder but no buffer, and may come online later.
// Returns how many pipes are open. `last_error` may be NULL.
static size_t open_missing_pipes(struct ftrace_instance *instance, int *last_error)
{
	size_t count = 0;
	instance->pipes_tried_ms = uv_now(instance->loop);
	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		if (pipe->fd < 0)
			pipe->fd = page_reader_open(&instance->control.fs, pipe->cpu);
		if (pipe->fd >= 0)
			count++;
		else if (last_error)
			*last_error = -pipe->fd;
	}
	return count;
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
		if (pipe->fd < 0)
			continue;
		if (!pipe->watch)
			pipe->watch =
				watch_create(instance->loop, pipe->fd, on_watermark, instance);
		if (pipe->watch)
			watch_set(pipe->watch, UV_READABLE);
		else
			all_watched = false;
	}
	return all_watched;
}

// Unless a session has set the period, the timer is as slow as is safe, because a wake-up costs as
// much as thousands of events.
static void schedule_pass(struct ftrace_instance *instance, bool may_be_slow)
{
	uint32_t period_ms = DEFAULT_PERIOD_MS;
	if (instance->period_ms)
		period_ms = instance->period_ms;
	else if (may_be_slow && instance->poll_is_reliable)
		period_ms = POLLED_PERIOD_MS;
	timer_start_aligned(instance->timer, period_ms);
}

static void on_watermark(void *context, int events)
{
	(void)events;
	struct ftrace_instance *instance = context;
	struct pass_result result = read_pass(instance);
	// Older kernels ignore the watermark, and wake us for a single event. So after a pass that
	// found much less than the watermark, the watches pause until the timer fires.
	size_t watermark =
		MIN(instance->buffer_pages * instance->percent / 100, pass_page_limit(instance));
	if (result.most_pages <= MAX(watermark / 2, 1)) {
		pause_watches(instance);
		timer_start(instance->timer, min_nonzero(instance->period_ms, DEFAULT_PERIOD_MS));
	}
	if (!result.caught_up)
		timer_start(instance->timer, 0);
}

static void on_timer(void *context)
{
	struct ftrace_instance *instance = context;
	if (uv_now(instance->loop) - instance->pipes_tried_ms >= REOPEN_MS)
		open_missing_pipes(instance, NULL);
	struct pass_result result = read_pass(instance);
	if (!result.caught_up) {
		// While we are behind, a watch would only report what we are about to read anyway.
		pause_watches(instance);
		timer_start(instance->timer, 0);
		return;
	}
	// The timer may be slow if the kernel wakes us before any buffer overruns, but not if the
	// processes that events mention have to be looked up before they exit.
	bool all_watched = update_watches(instance);
	schedule_pass(instance, all_watched && !result.observed);
}

void ftrace_instance_flush(struct ftrace_instance *instance)
{
	open_missing_pipes(instance, NULL);
	// Events may arrive faster than we read them. Everything that was written before now fits
	// in one buffer, so reading that much is enough.
	for (size_t pages = 0; pages <= instance->buffer_pages + 1;
	     pages += pass_page_limit(instance))
		if (read_pass(instance).caught_up)
			break;
}

// Before Linux 6.9, a watermark's wake-up can go missing.
static bool poll_is_reliable(void)
{
	struct utsname system;
	if (uname(&system) < 0)
		return false;
	char *rest;
	unsigned long major = strtoul(system.release, &rest, 10);
	if (major != 6)
		return major > 6;
	return *rest == '.' && strtoul(rest + 1, NULL, 10) >= 9;
}

// Applies the shortest period and the lowest watermark that any started session asks for.
static void update_schedule(struct ftrace_instance *instance)
{
	uint32_t period_ms = 0, percent = 0;
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (subscriber->started) {
			period_ms = min_nonzero(period_ms, subscriber->drain_period_ms);
			percent = min_nonzero(percent, subscriber->drain_buffer_percent);
		}
	}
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
	schedule_pass(instance, false);
}

static void close_pipes(struct ftrace_instance *instance)
{
	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		watch_destroy(pipe->watch);
		close_fd(&pipe->fd);
	}
	free(TAKE_PTR(instance->pipes));
	instance->pipe_count = 0;
	page_batch_deinit(&instance->batch);
	timer_stop(instance->timer);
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
			(struct cpu_pipe){ .cpu = *cpu, .fd = -1 };
	}
	int error = ENOENT;
	if (!open_missing_pipes(instance, &error))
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

int ftrace_instance_start(struct ftrace_instance *instance, struct subscriber *subscriber,
			  struct failure *err)
{
	if (instance->pipe_count) {
		// The buffer's events are from before this session, and go only to the others.
		ftrace_instance_flush(instance);
	} else {
		int result = open_pipes(instance, err);
		if (result == 0)
			result = control_set_tracing(&instance->control, true, err);
		if (result < 0) {
			close_pipes(instance);
			return result;
		}
	}
	subscriber->started = true;
	update_schedule(instance);
	return 0;
}

void ftrace_instance_stop(struct ftrace_instance *instance, struct subscriber *subscriber)
{
	bool is_last = true;
	FOR_EACH_LINKED(other, instance->subscribers)
		if (other != subscriber && other->started)
			is_last = false;
	struct failure err;
	if (is_last && control_set_tracing(&instance->control, false, &err) < 0)
		log_warning("%s", err.message);
	ftrace_instance_flush(instance);
	subscriber->started = false;
	if (is_last)
		close_pipes(instance);
	else
		update_schedule(instance);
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
	subscriber->next = instance->subscribers;
	instance->subscribers = subscriber;
}

void ftrace_instance_remove(struct ftrace_instance *instance, struct subscriber *subscriber)
{
	UNLINK(instance->subscribers, subscriber);
	ftrace_instance_update_syscalls(instance);
}

int ftrace_instance_create(struct ftrace_instance **out, uv_loop_t *loop, const struct tracefs *top,
			   const char *name, struct failure *err)
{
	struct ftrace_instance *instance = xcalloc(1, sizeof(*instance));
	instance->name = xstrdup(name);
	instance->loop = loop;
	instance->poll_is_reliable = poll_is_reliable();
	instance->timer = loop_timer_create(loop, on_timer, instance);
	int result = control_init(&instance->control, top, name, err);
	if (result < 0)
		ftrace_instance_destroy(instance);
	else
		*out = instance;
	return result;
}

void ftrace_instance_destroy(struct ftrace_instance *instance)
{
	control_deinit(&instance->control);
	loop_timer_destroy(instance->timer);
	free(instance->name);
	free(instance);
}
