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
#include "probe/registry.h"
#include "producer/ftrace/on_demand.h"
#include "producer/ftrace/pass.h"
#include "producer/ftrace/read_schedule.h"

enum {
	GUARD_DELAY_MS = 20, // lets the writes of another program's one command arrive together
	UNKNOWN_BUFFER_KB = 64 << 10, // the size that a flush assumes if tracefs hides the real one
};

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

static void close_pipes(struct ftrace_instance *instance)
{
	read_schedule_end(instance);
	FOR_EACH(pipe, instance->pipes, instance->pipe_count)
		close_fd(&pipe->fd);
	free(TAKE_PTR(instance->pipes));
	instance->pipe_count = 0;
	page_batch_deinit(&instance->batch);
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
	read_schedule_begin(instance);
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
	bool is_first = !instance->pipe_count;
	int result = 0;
	if (is_first)
		result = begin_tracing(instance, err);
	else // The buffer's events are from before this session, and go only to the others.
		read_all(instance, true);
	if (result == 0 && subscriber->copies_markers)
		result = set_copying(instance, true, err);
	if (result < 0) {
		if (is_first)
			close_pipes(instance);
		return result;
	}
	subscriber->started = subscriber->has_ever_started = true;
	subscriber->losses_at_start = instance->check.losses;
	pass_check(instance, true);
	read_schedule_update(instance);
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
		// The last check of the settings must come before we change them ourselves.
		if (instance->on_demand)
			on_demand_check(instance);
		else
			pass_check(instance, true);
		bool is_copying = undo_has_file(&instance->control.undo, MARKERS_COPY_OPTION);
		if ((is_copying && set_copying(instance, false, &err) < 0) ||
		    set_tracing(instance, false, &err) < 0)
			log_warning("%s", err.message);
	}
	read_all(instance, !is_last);
	subscriber->started = false;
	if (is_last)
		close_pipes(instance);
	else
		read_schedule_update(instance);
}

void ftrace_instance_begin_change(struct ftrace_instance *instance)
{
	if (instance && instance->change_count++ == 0 && instance->check.guard)
		guard_forget_events(instance->check.guard);
}

void ftrace_instance_end_change(struct ftrace_instance *instance)
{
	if (!instance)
		return;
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
	// On older kernels, a watermark's wake-up can go missing.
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
