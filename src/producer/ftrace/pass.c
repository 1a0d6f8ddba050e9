#include "producer/ftrace/pass.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "ftrace/format/record_sizes.h"
#include "ftrace/format/retime.h"
#include "producer/ftrace/suspend.h"

enum {
	// The most that one pass reads from one CPU, so that a busy CPU holds up neither the others
	// nor the service's commands.
	PASS_BYTES = 1 << 20,
	// Some losses change no file and mark no page. A pass that runs anyway looks for them.
	CHECK_MS = 5000,
};

void pass_share_losses(struct ftrace_instance *instance)
{
	const struct instance_check *check = &instance->check;
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (!subscriber->started)
			continue;
		struct losses *losses = &subscriber->losses;
		*losses = (struct losses){ .ongoing = check->losses.ongoing };
		losses_add_since(losses, &subscriber->losses_at_start, &check->losses);
		if (!subscriber->wants_markers) {
			losses->by[LOSS_HIDDEN_MARKERS].gaps = 0;
			losses->ongoing &= ~(1U << LOSS_HIDDEN_MARKERS);
		}
		subscriber->is_checked = check->is_current;
	}
}

void pass_announce_counts(const struct ftrace_instance *instance)
{
	FOR_EACH_LINKED(subscriber, instance->subscribers)
		if (subscriber->started)
			subscriber->on_counted(subscriber);
}

void pass_mark_gap(const struct ftrace_instance *instance)
{
	FOR_EACH_LINKED(subscriber, instance->subscribers)
		FOR_EACH(pipe, instance->pipes, instance->pipe_count)
			if (subscriber->started && pipe->fd >= 0 && !pipe->has_no_buffer)
				translator_mark_gap(subscriber->translator, pipe->cpu);
}

void pass_check(struct ftrace_instance *instance, bool is_tracing)
{
	instance->checked_ms = uv_now(instance->loop);
	if (instance_check_run(&instance->check, &instance->control, is_tracing))
		pass_mark_gap(instance);
	pass_share_losses(instance);
}

static void hand_page(struct subscriber *subscriber, uint32_t cpu, const uint8_t *page)
{
	translator_add_page(subscriber->translator, cpu, page);
	subscriber->on_page(subscriber, cpu, page, !subscriber->instance->batch.caught_up);
}

static void hand_retimed_page(struct subscriber *subscriber, uint32_t cpu, const uint8_t *page)
{
	const struct control *control = &subscriber->instance->control;
	AUTO_FREE uint8_t *retimed = xcalloc(1, control->layout.size + PAGE_SLACK);
	struct retimer retimer = { .layout = &control->layout,
				   .correct = instance_clock_correct,
				   .context = &control->clock,
				   .cpu = cpu };
	for (retimer_open(&retimer, page); retimer_next(&retimer, retimed);)
		hand_page(subscriber, cpu, retimed);
	if (retimer.cursor.fault)
		translator_add_fault(subscriber->translator, cpu, retimer.cursor.fault);
}

// Hands the batch to one subscriber, and returns what its pages have shown.
static struct page_counts translate_batch(struct subscriber *subscriber, uint32_t cpu,
					  const struct page_batch *batch, int new_fault)
{
	struct translator *translator = subscriber->translator;
	struct translator_counts before = translator_counts(translator);
	bool needs_retiming = instance_clock_needs_retiming(&subscriber->instance->control.clock);
	FOR_EACH(page, batch->pages, batch->count) {
		if (needs_retiming)
			hand_retimed_page(subscriber, cpu, page->iov_base);
		else
			hand_page(subscriber, cpu, page->iov_base);
	}
	if (new_fault)
		translator_add_fault(translator, cpu, new_fault);
	subscriber->is_checked = false;

	struct translator_counts after = translator_counts(translator);
	struct page_counts seen = { after.records - before.records,
				    after.overwritten - before.overwritten,
				    after.uncounted_gaps - before.uncounted_gaps,
				    after.bad_pages - before.bad_pages, false };
	// The mark of a loss goes before the checkpoint that counts it.
	if (seen.marked_lost || seen.uncounted_marks)
		translator_write_bundle(translator);
	return seen;
}

static void take_batch(struct ftrace_instance *instance, uint32_t cpu, int new_fault)
{
	const struct page_batch *batch = &instance->batch;
	struct page_counts seen = { 0 }; // the same for every subscriber
	FOR_EACH_LINKED(subscriber, instance->subscribers)
		if (subscriber->started)
			seen = translate_batch(subscriber, cpu, batch, new_fault);

	struct instance_check *check = &instance->check;
	check->is_current = false;
	bool has_loss = counters_add_pages(&check->counters, &instance->control.fs, cpu, seen,
					   &check->losses);
	if (has_loss)
		pass_share_losses(instance);
	if (has_loss || batch->count == batch->capacity)
		pass_announce_counts(instance);
}

// An earlier boot may have run another kernel. What is left of its pages then stays unread.
static bool has_other_formats(struct ftrace_instance *instance)
{
	const struct page_batch *batch = &instance->batch;
	if (!instance->control.read_only)
		return false;
	FOR_EACH(page, batch->pages, batch->count)
		instance->has_other_formats |=
			!record_sizes_fit(&instance->record_sizes, &batch->layout, page->iov_base);
	return instance->has_other_formats;
}

// Around a suspend, pages are held until their times can be converted. *held has a queue for each
// pipe, or is NULL while no page is held.
static struct page_queue *held_queue(const struct ftrace_instance *instance,
				     const struct cpu_pipe *pipe, struct page_queue **held)
{
	if (!*held)
		*held = xcalloc(instance->pipe_count, sizeof(**held));
	return *held + (pipe - instance->pipes);
}

static void take_held_pages(struct ftrace_instance *instance, struct page_queue **held)
{
	struct page_batch *batch = &instance->batch;
	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		struct page_queue *queue = held_queue(instance, pipe, held);
		while (queue->first) {
			for (batch->count = 0; batch->count < batch->capacity && queue->first;
			     batch->count++)
				page_queue_take(queue, &batch->layout, UINT64_MAX,
						batch->pages[batch->count].iov_base);
			take_batch(instance, pipe->cpu, 0);
		}
	}
	free(TAKE_PTR(*held));
}

// Returns the number of pages read. If the system has been suspended since this pass read its
// clocks, the pages' times cannot be converted yet, so they go to `held` for the next pass.
static size_t drain_cpu(struct ftrace_instance *instance, struct cpu_pipe *pipe,
			struct page_queue **held)
{
	struct page_batch *batch = &instance->batch;
	size_t pages = 0;
	do {
		if (!instance->has_other_formats)
			page_reader_read(pipe->fd, batch);
		if (has_other_formats(instance)) {
			batch->caught_up = true;
			break;
		}
		pages += batch->count;
		if (batch->count && instance_clock_is_stale(&instance->control.clock)) {
			page_queue_add(held_queue(instance, pipe, held), batch);
			break;
		}
		FOR_EACH(page, batch->pages, batch->count)
			clock_step_follow(&pipe->clock_step, &batch->layout, page->iov_base);
		// A lasting fault is reported once, not on every pass.
		int new_fault = pipe->failing ? 0 : batch->fault;
		pipe->failing = batch->fault;
		if (batch->count || new_fault)
			take_batch(instance, pipe->cpu, new_fault);
	} while (!batch->caught_up && pages < pass_page_limit(instance));
	if (pages)
		pipe->has_no_buffer = false;
	return pages;
}

size_t pass_page_limit(const struct ftrace_instance *instance)
{
	return MAX(PASS_BYTES / instance->control.layout.size, instance->batch.capacity);
}

// Reads the clocks, and after a suspend also the pages that have to be held.
static void read_clocks(struct ftrace_instance *instance, struct page_queue **held)
{
	struct control *control = &instance->control;
	uint64_t suspended = control->clock.last_suspended;
	if (!instance_clock_read(&control->clock, &control->fs, &instance->pass_clock))
		return;
	FOR_EACH(pipe, instance->pipes, instance->pipe_count)
		page_queue_read(held_queue(instance, pipe, held), pipe->fd, &instance->batch,
				instance->buffer_pages + 1);
	if (control->clock.id != FTRACE_CLOCK_UNSPECIFIED) {
		suspend_find_resume(*held, instance->pipe_count, control);
		return;
	}
	FOR_EACH(pipe, instance->pipes, instance->pipe_count)
		suspend_undo_step(&pipe->clock_step, held_queue(instance, pipe, held), control,
				  control->clock.last_suspended - suspended);
}

bool pass_begin(struct ftrace_instance *instance)
{
	bool is_observed = false;
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (!subscriber->started)
			continue;
		struct ftrace_metadata *metadata = subscriber->before_pass(subscriber);
		if (metadata)
			is_observed = true;
		translator_begin_pass(subscriber->translator, instance->pass_clock, metadata);
	}
	return is_observed;
}

void pass_hand_page(struct ftrace_instance *instance, uint32_t cpu, const uint8_t *page)
{
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (subscriber->started) {
			hand_page(subscriber, cpu, page);
			subscriber->is_checked = false;
		}
	}
}

void pass_hand_fault(struct ftrace_instance *instance, uint32_t cpu, int fault)
{
	FOR_EACH_LINKED(subscriber, instance->subscribers)
		if (subscriber->started)
			translator_add_fault(subscriber->translator, cpu, fault);
}

void pass_end(struct ftrace_instance *instance)
{
	FOR_EACH_LINKED(subscriber, instance->subscribers) {
		if (subscriber->started) {
			translator_end_pass(subscriber->translator);
			subscriber->after_pass(subscriber);
		}
	}
}

static struct pass_result read_each_cpu(struct ftrace_instance *instance, struct page_queue **held)
{
	uint64_t start_time = clock_boot_ns();
	read_clocks(instance, held);
	instance->pass_until = clock_boot_ns();
	struct pass_result result = { .caught_up = true, .observed = pass_begin(instance) };
	if (*held)
		take_held_pages(instance, held);
	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		if (pipe->fd < 0)
			continue;
		size_t pages = drain_cpu(instance, pipe, held);
		result.most_pages = MAX(result.most_pages, pages);
		if (!instance->batch.caught_up)
			result.caught_up = false;
	}
	pass_end(instance);
	if (result.caught_up && !*held)
		instance->read_until = start_time;
	return result;
}

static struct pass_result read_pass(struct ftrace_instance *instance)
{
	struct page_queue *held = NULL;
	struct pass_result result;
	do
		result = read_each_cpu(instance, &held);
	while (held);
	return result;
}

struct pass_result pass_read(struct ftrace_instance *instance)
{
	struct pass_result result = read_pass(instance);
	if (uv_now(instance->loop) - instance->checked_ms >= CHECK_MS)
		pass_check(instance, true);
	pass_announce_counts(instance);
	return result;
}

size_t pass_open_pipes(struct ftrace_instance *instance, int *last_error)
{
	size_t count = 0;
	instance->pipes_tried_ms = uv_now(instance->loop);
	FOR_EACH(pipe, instance->pipes, instance->pipe_count) {
		if (pipe->fd < 0) {
			pipe->fd = page_reader_open(&instance->control.fs, pipe->cpu);
			counters_set_unread(&instance->check.counters, pipe->cpu, pipe->fd < 0);
		}
		if (pipe->fd >= 0)
			count++;
		else if (last_error)
			*last_error = -pipe->fd;
	}
	return count;
}

static void read_everything(struct ftrace_instance *instance)
{
	pass_open_pipes(instance, NULL);
	// Events may arrive faster than we read them. Everything that was written before now fits
	// in one buffer, so reading that much is enough.
	for (size_t pages = 0; pages <= instance->buffer_pages + 1;
	     pages += pass_page_limit(instance))
		if (read_pass(instance).caught_up)
			break;
}

void pass_read_all(struct ftrace_instance *instance, bool is_tracing)
{
	struct instance_check *check = &instance->check;
	counters_note_due(&check->counters, &instance->control.fs);
	for (int attempt = 1; attempt <= PASS_READ_ATTEMPTS; attempt++) {
		read_everything(instance);
		pass_check(instance, is_tracing);
		if (!check->is_current || !counters_have_overdue(&check->counters))
			return;
		usleep(PASS_WRITER_PAUSE_US);
	}
	counters_give_up_overdue(&check->counters, &check->losses);
	pass_share_losses(instance);
}

void pass_read_after_change(struct ftrace_instance *instance)
{
	read_pass(instance);
	pass_announce_counts(instance);
	pass_check(instance, true);
	pass_announce_counts(instance);
}
