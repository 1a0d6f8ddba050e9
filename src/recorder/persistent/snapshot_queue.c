#include "recorder/persistent/snapshot_queue.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "recorder/persistent/snapshot_saver.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define NEVER UINT64_MAX

enum {
	MAX_CAUSES = 256, // that one snapshot names; further ones are in it all the same
	CLONE_RETRY_MS = 1000,
	MAX_CLONE_FAILURES = 30, // in a row, for those who cannot wait for ever
};

// The causes are in the order of their arrival, and pass through the stages in that order:
//
//   | being saved | in the held clone | in the clone on its way | in none yet |
//   0           saved_end           held_end                  new_end        count
struct snapshot_queue {
	struct snapshot_queue_options options;
	struct snapshot_cause *causes;
	size_t saved_end, held_end, new_end, count;

	struct snapshot_saver *saver;
	struct snapshot *held, *new;
	uint64_t held_ns, new_ns;	   // when each was asked for
	struct service_losses first_stats; // of the first clone for the held causes
	bool is_sealed;			   // the held clone is to be saved as it is

	struct timer *timer;
	uint64_t allowed_ns, next_clone_ns, finish_ns;
	unsigned clone_failures;
};

static uint64_t ready_ns(const struct snapshot_cause *cause)
{
	return cause->time_ns + cause->delay_ms * NS_PER_MS;
}

// When the delays of all the waiting causes are over.
static uint64_t all_ready_ns(const struct snapshot_queue *queue)
{
	uint64_t latest = 0;
	for (size_t i = queue->saved_end; i < queue->count; i++)
		latest = MAX(latest, ready_ns(&queue->causes[i]));
	return latest;
}

// When the next file is to be written. Later causes get their delay too, but a stream of them puts
// the file off by one delay at most.
static uint64_t due_ns(const struct snapshot_queue *queue)
{
	const struct snapshot_cause *first = &queue->causes[queue->saved_end];
	uint64_t earliest = MAX(queue->allowed_ns, ready_ns(first));
	uint64_t latest = earliest + queue->causes[queue->count - 1].delay_ms * NS_PER_MS;
	return MIN(MAX(earliest, MIN(all_ready_ns(queue), latest)), queue->finish_ns);
}

// A crash says more about a snapshot than the triggers around it.
static const struct snapshot_cause *main_cause(const struct snapshot_cause *causes, size_t count)
{
	FOR_EACH(cause, causes, count)
		if (cause->is_kernel_event)
			return cause;
	return causes;
}

static void write_cause(const struct snapshot_cause *cause, uint32_t field, struct buffer *trace)
{
	size_t packet = wire_begin(trace, TRACE_PACKET);
	wire_uint(trace, TRACE_PACKET_TIMESTAMP, cause->time_ns);
	wire_int(trace, TRACE_PACKET_TRUSTED_UID, (int32_t)geteuid());
	wire_uint(trace, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	size_t trigger = wire_begin(trace, field);
	wire_string(trace, TRIGGER_TRIGGER_NAME, cause->name);
	wire_string(trace, TRIGGER_PRODUCER_NAME, cause->producer);
	wire_int(trace, TRIGGER_TRUSTED_PRODUCER_UID, (int32_t)cause->uid);
	wire_uint(trace, TRIGGER_STOP_DELAY_MS, cause->delay_ms);
	wire_end(trace, trigger);
	wire_end(trace, packet);
}

// Tells how the first `count` causes ended, and forgets them.
static void conclude(struct snapshot_queue *queue, size_t count, const char *path,
		     const char *error)
{
	const char *name = main_cause(queue->causes, count)->name;
	if (!path)
		log_error("%s: the snapshot for \"%s\" is lost", queue->options.folder->session,
			  name);
	else if (count > 1)
		log_info("saved %s (%s, and %zu more)", path, name, count - 1);
	else
		log_info("saved %s (%s)", path, name);
	FOR_EACH(cause, queue->causes, count) {
		if (cause->waiter)
			cause->waiter(cause->context, path, error);
		free(cause->name);
		free(cause->producer);
	}
	queue->count -= count;
	memmove(queue->causes, queue->causes + count, queue->count * sizeof(*queue->causes));
	queue->saved_end = 0;
	queue->held_end -= MIN(queue->held_end, count);
	queue->new_end -= MIN(queue->new_end, count);
	queue->options.on_outcome(queue->options.context, path, error);
}

static void on_attempt_failed(void *context, const char *error)
{
	struct snapshot_queue *queue = context;
	queue->options.on_outcome(queue->options.context, NULL, error);
}

static void on_saved(void *context, const char *path, const char *error)
{
	struct snapshot_queue *queue = context;
	conclude(queue, queue->saved_end, path, error);
	snapshot_saver_destroy(TAKE_PTR(queue->saver));
	timer_start(queue->timer, 0);
}

static void save_held(struct snapshot_queue *queue)
{
	const struct snapshot_queue_options *options = &queue->options;
	AUTO(buffer_deinit) struct buffer trailer = { 0 };
	FOR_EACH(cause, queue->causes, queue->held_end)
		if (*cause->producer)
			write_cause(cause, TRACE_PACKET_TRIGGER, &trailer);
	write_cause(main_cause(queue->causes, queue->held_end), TRACE_PACKET_CLONE_SNAPSHOT_TRIGGER,
		    &trailer);
	queue->saver = snapshot_saver_create(
		options->loop, TAKE_PTR(queue->held), options->folder, options->class,
		span_of(&trailer),
		(struct snapshot_saver_handler){ on_attempt_failed, on_saved, queue });
	if (options->never_retries || queue->finish_ns != NEVER)
		snapshot_saver_finish(queue->saver);
	queue->saved_end = queue->held_end;
	queue->is_sealed = false;
	queue->allowed_ns = clock_boot_ns() + options->interval_ns;
	queue->next_clone_ns = 0;
}

// The first cause's events were the newest of the first clone. While the newer half of that clone
// is in the ring, so are they, with what led up to them.
static bool can_replace_held(const struct snapshot_queue *queue, const struct snapshot *clone)
{
	const struct service_losses *then = &queue->first_stats, *now = snapshot_stats(clone);
	if (queue->is_sealed || queue->options.clones_late)
		return false;
	return now->overwritten_bytes - then->overwritten_bytes <=
	       (then->written_bytes - then->overwritten_bytes) / 2;
}

// What came during the last cause's delay gets a file of its own.
static void repeat_last_cause(struct snapshot_queue *queue)
{
	struct snapshot_cause again = queue->causes[queue->count - 1];
	again.name = xstrdup(again.name);
	again.producer = xstrdup(again.producer);
	*APPEND(queue->causes, queue->count) = again;
	queue->new_end = queue->count;
}

static void hold(struct snapshot_queue *queue, struct snapshot *clone)
{
	if (queue->held && !can_replace_held(queue, clone)) {
		if (queue->count == queue->held_end)
			repeat_last_cause(queue);
		// With a third clone, a full disk would come to fill the memory too.
		if (queue->saver) {
			queue->is_sealed = true;
			snapshot_destroy(clone);
			return;
		}
		save_held(queue);
	}
	if (queue->new_end == queue->saved_end) { // it was taken for none of those that are left
		snapshot_destroy(clone);
		return;
	}
	if (!queue->held)
		queue->first_stats = *snapshot_stats(clone);
	snapshot_destroy(queue->held);
	queue->held = clone;
	queue->held_ns = queue->new_ns;
	queue->held_end = queue->new_end;
	queue->next_clone_ns = queue->new_ns + queue->options.clone_gap_ns;
}

static void handle_clone_failure(struct snapshot_queue *queue, const char *error)
{
	const struct snapshot_queue_options *options = &queue->options;
	bool may_get_better = options->free_memory(options->context) &&
			      ++queue->clone_failures < MAX_CLONE_FAILURES;
	bool can_wait = !options->never_retries && queue->finish_ns == NEVER;
	queue->next_clone_ns = clock_boot_ns() + CLONE_RETRY_MS * NS_PER_MS;
	if (queue->held || queue->saver || may_get_better)
		return;
	if (can_wait)
		options->on_outcome(options->context, NULL, error);
	else
		conclude(queue, queue->new_end, NULL, error);
}

static void on_cloned(void *context, const char *error)
{
	struct snapshot_queue *queue = context;
	struct snapshot *clone = TAKE_PTR(queue->new);
	if (error) {
		handle_clone_failure(queue, error);
		snapshot_destroy(clone);
	} else {
		queue->clone_failures = 0;
		hold(queue, clone);
	}
	timer_start(queue->timer, 0);
}

static void start_clone(struct snapshot_queue *queue)
{
	const struct snapshot_queue_options *options = &queue->options;
	queue->new_ns = clock_boot_ns();
	queue->new_end = queue->count;
	uint64_t first_ns = MIN(queue->causes[queue->saved_end].time_ns, queue->new_ns);
	AUTO(buffer_deinit) struct buffer request = { 0 };
	options->write_request(options->context, (queue->new_ns - first_ns) / NS_PER_MS, &request);
	wire_uint(&request, CLONE_SESSION_REQUEST_IS_HELD, true);
	struct failure err;
	if (snapshot_create(&queue->new, options->loop, options->service, span_of(&request),
			    on_cloned, queue, &err) < 0)
		on_cloned(queue, err.message);
}

// When the next clone is needed: for a new cause, or for what the delay has added.
static uint64_t clone_due_ns(const struct snapshot_queue *queue)
{
	if (queue->is_sealed || (queue->options.clones_late && queue->held))
		return NEVER;
	if (queue->options.clones_late)
		return MAX(due_ns(queue), queue->next_clone_ns);
	if (queue->count > queue->held_end)
		return queue->next_clone_ns;
	uint64_t complete_ns = MIN(all_ready_ns(queue), due_ns(queue));
	return queue->held_ns < complete_ns ? complete_ns : NEVER;
}

static uint64_t save_due_ns(const struct snapshot_queue *queue)
{
	if (!queue->held || queue->saver)
		return NEVER;
	// Once a clone is from after that time, newer causes have to wait for the next file.
	if (queue->is_sealed || queue->held_ns >= due_ns(queue))
		return 0;
	return clone_due_ns(queue) == NEVER ? due_ns(queue) : NEVER;
}

static void advance(void *context)
{
	struct snapshot_queue *queue = context;
	while (!queue->new && queue->count > queue->saved_end) {
		uint64_t now_ns = clock_boot_ns(), save_ns = save_due_ns(queue),
			 clone_ns = clone_due_ns(queue);
		if (save_ns <= now_ns) {
			save_held(queue);
			continue;
		}
		if (clone_ns <= now_ns)
			start_clone(queue);
		else if (MIN(save_ns, clone_ns) != NEVER)
			timer_start(queue->timer,
				    (MIN(save_ns, clone_ns) - now_ns) / NS_PER_MS + 1);
		return;
	}
}

struct snapshot_queue *snapshot_queue_create(const struct snapshot_queue_options *options)
{
	struct snapshot_queue *queue = xmalloc(sizeof(*queue));
	*queue = (struct snapshot_queue){ .options = *options,
					  .timer = loop_timer_create(options->loop, advance, queue),
					  .finish_ns = NEVER };
	return queue;
}

void snapshot_queue_destroy(struct snapshot_queue *queue)
{
	loop_timer_destroy(queue->timer);
	free(queue->causes);
	free(queue);
}

// In a storm, the newest cause takes the place of the one before it that matters no more.
static void forget_a_cause(struct snapshot_queue *queue)
{
	struct snapshot_cause *waiting = queue->causes + queue->saved_end,
			      *last = &queue->causes[queue->count - 1];
	if (last->waiter || last == main_cause(waiting, queue->count - queue->saved_end))
		return;
	free(last->name);
	free(last->producer);
	queue->count--;
	queue->held_end = MIN(queue->held_end, queue->count);
	queue->new_end = MIN(queue->new_end, queue->count);
}

bool snapshot_queue_add(struct snapshot_queue *queue, struct snapshot_cause cause)
{
	size_t waiting = queue->count - queue->saved_end;
	bool is_in_time =
		ready_ns(&cause) >= queue->allowed_ns && !(waiting && queue->options.interval_ns);
	if (waiting >= MAX_CAUSES)
		forget_a_cause(queue);
	*APPEND(queue->causes, queue->count) = cause;
	timer_start(queue->timer, 0);
	return is_in_time;
}

size_t snapshot_queue_pending(const struct snapshot_queue *queue)
{
	return queue->count;
}

bool snapshot_queue_save_held(struct snapshot_queue *queue)
{
	queue->is_sealed = queue->held;
	timer_start(queue->timer, 0);
	return queue->held || queue->saver;
}

void snapshot_queue_finish(struct snapshot_queue *queue)
{
	if (queue->finish_ns != NEVER)
		return;
	queue->finish_ns = clock_boot_ns();
	queue->next_clone_ns = 0;
	if (queue->saver)
		snapshot_saver_finish(queue->saver);
	timer_start(queue->timer, 0);
}
