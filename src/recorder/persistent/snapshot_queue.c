// The life of one clone. A queue has at most one clone that is requested, one that is held or
// sealed, and one that is being saved.
//
//   start_clone --> REQUESTED --fails--> tried again after CLONE_RETRY_MS, or its causes are lost
//                       |
//                       v
//                     HELD --a newer clone still has its events--> destroyed
//                     |   |
//        save_due_ns  |   | it must not be replaced: the ring has moved on too far,
//        has come     |   v memory is short, or the recording has ended
//                     |  SEALED
//                     |   | the saver is free
//                     v   v
//                  BEING SAVED --> its causes are complete
//
// advance() takes the next step. Everything that changes the state only starts the timer for it.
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
	MAX_CAUSES = 256, // that one file names; the events of further causes are still in it
	CLONE_RETRY_MS = 1000,
	MAX_CLONE_FAILURES = 30, // in a row, before a queue that cannot wait gives up
};

// The causes are in the order of their arrival, and pass through the stages in that order:
//
//   | being saved | in the held clone | in the requested clone | in no clone yet |
//   0         saved_end           held_end              requested_end          count
//
// requested_end counts only while there is a requested clone. The causes from saved_end on are
// called waiting. All times are on the boot clock.
struct snapshot_queue {
	struct snapshot_queue_options options;
	struct snapshot_cause *causes;
	size_t saved_end, held_end, requested_end, count;

	struct snapshot_saver *saver;
	struct snapshot *held, *requested;
	uint64_t held_ns, requested_ns;	     // when each clone was asked for
	struct service_counters first_stats; // of the first clone that was made for the held causes
	bool is_sealed;			     // the held clone is to be saved as it is

	struct timer *timer; // calls advance
	uint64_t interval_ns;
	uint64_t allowed_ns;	 // when the rate limit allows the next file
	uint64_t next_clone_ns;	 // the earliest time for the next clone
	uint64_t finish_ns;	 // when snapshot_queue_finish was called, or NEVER
	unsigned clone_failures; // in a row
};

static void schedule_advance(struct snapshot_queue *queue)
{
	timer_start(queue->timer, 0);
}

// False if a failure is final, because a user is waiting or the session is ending.
static bool can_retry(const struct snapshot_queue *queue)
{
	return !queue->options.never_retries && queue->finish_ns == NEVER;
}

// When the cause's delay is over.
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

// When the next file is to be written. A cause must be waiting. Later causes get their delay too,
// but a stream of them puts the file off by one delay at most.
static uint64_t file_due_ns(const struct snapshot_queue *queue)
{
	const struct snapshot_cause *first = &queue->causes[queue->saved_end];
	uint64_t earliest = MAX(queue->allowed_ns, ready_ns(first));
	uint64_t latest = earliest + queue->causes[queue->count - 1].delay_ms * NS_PER_MS;
	uint64_t due_ns = all_ready_ns(queue);
	due_ns = MIN(due_ns, latest);
	due_ns = MAX(due_ns, earliest);
	return MIN(due_ns, queue->finish_ns);
}

// Reports the outcome of the first `count` causes, and removes them.
static void complete_causes(struct snapshot_queue *queue, size_t count,
			    const struct snapshot_result *result)
{
	const char *path = result->path;
	AUTO_FREE char *name = snapshot_cause_describe(snapshot_causes_main(queue->causes, count));
	if (!path)
		log_error("%s: the snapshot for \"%s\" is lost", queue->options.folder->session,
			  name);
	else if (count > 1)
		log_info("saved %s (%s, and %zu more)", path, name, count - 1);
	else
		log_info("saved %s (%s)", path, name);
	if (path)
		verdict_log_history(result->verdict, path);
	if (path && verdict_kind(result->verdict) != VERDICT_WHOLE) {
		AUTO_FREE char *headline = verdict_headline(result->verdict);
		log_warning("%s: %s", path, headline);
	}
	FOR_EACH(cause, queue->causes, count) {
		if (cause->waiter)
			cause->waiter(cause->context, result);
		snapshot_cause_deinit(cause);
	}
	queue->count -= count;
	memmove(queue->causes, queue->causes + count, queue->count * sizeof(*queue->causes));
	queue->saved_end = 0;
	queue->held_end -= MIN(queue->held_end, count);
	queue->requested_end -= MIN(queue->requested_end, count);
	queue->options.on_outcome(queue->options.context, result);
}

static void on_attempt_failed(void *context, const char *error)
{
	struct snapshot_queue *queue = context;
	queue->options.on_outcome(queue->options.context,
				  &(struct snapshot_result){ .error = error });
}

static void on_saved(void *context, const struct snapshot_result *result)
{
	struct snapshot_queue *queue = context;
	complete_causes(queue, queue->saved_end, result);
	snapshot_saver_destroy(TAKE_PTR(queue->saver));
	schedule_advance(queue);
}

// Hands the held clone to a new saver. There must be no saver, so the held causes begin at 0.
static void save_held(struct snapshot_queue *queue)
{
	const struct snapshot_queue_options *options = &queue->options;
	AUTO(buffer_deinit) struct buffer trailer = { 0 };
	snapshot_causes_write(queue->causes, queue->held_end, &trailer);
	const struct snapshot_cause *main_cause =
		snapshot_causes_main(queue->causes, queue->held_end);
	enum urgency urgency = main_cause->is_crash ? URGENCY_FULL : URGENCY_REQUEST;

	const struct snapshot_saver_options saver_options = {
		.loop = options->loop,
		.folder = options->folder,
		.worker = options->worker,
		.class = options->class,
		.urgency = options->class == FILE_TRUSTED ? urgency : URGENCY_NONE,
		.trigger = main_cause->name,
		.on_attempt_failed = on_attempt_failed,
		.on_done = on_saved,
		.context = queue,
	};
	queue->saver =
		snapshot_saver_create(TAKE_PTR(queue->held), span_of(&trailer), &saver_options);
	if (!can_retry(queue))
		snapshot_saver_finish(queue->saver);
	queue->saved_end = queue->held_end;
	queue->is_sealed = false;
	queue->allowed_ns = clock_boot_ns() + queue->interval_ns;
	queue->next_clone_ns = 0;
}

// The first held cause's events were the newest in the first clone. As long as the ring has not
// overwritten the newer half of that clone, it still has those events and what led up to them.
static bool can_replace_held(const struct snapshot_queue *queue, const struct snapshot *clone)
{
	if (queue->is_sealed || queue->options.clones_late)
		return false;
	const struct service_counters *first = &queue->first_stats, *now = snapshot_stats(clone);
	uint64_t first_clone_bytes = first->written_bytes - first->overwritten_bytes;
	uint64_t overwritten_since = now->overwritten_bytes - first->overwritten_bytes;
	return overwritten_since <= first_clone_bytes / 2;
}

// Queues the last cause a second time, so that what came during its delay gets a file of its own.
static void repeat_last_cause(struct snapshot_queue *queue)
{
	struct snapshot_cause again = snapshot_cause_copy(&queue->causes[queue->count - 1]);
	*APPEND(queue->causes, queue->count) = again;
	queue->requested_end = queue->count;
}

// Takes the clone that has just been made, and makes it the held one if that is of use.
static void hold(struct snapshot_queue *queue, struct snapshot *clone)
{
	if (queue->held && !can_replace_held(queue, clone)) {
		if (queue->count == queue->held_end) // the clone was made for the end of a delay
			repeat_last_cause(queue);
		// No third clone is kept, or a full disk would come to fill the memory too.
		if (queue->saver) {
			queue->is_sealed = true;
			snapshot_destroy(clone);
			return;
		}
		save_held(queue);
	}
	if (queue->requested_end == queue->saved_end) { // none of its causes is waiting
		snapshot_destroy(clone);
		return;
	}
	if (!queue->held)
		queue->first_stats = *snapshot_stats(clone);
	snapshot_destroy(queue->held);
	queue->held = clone;
	queue->held_ns = queue->requested_ns;
	queue->held_end = queue->requested_end;
	queue->next_clone_ns = queue->requested_ns + queue->options.clone_gap_ns;
}

static void handle_clone_failure(struct snapshot_queue *queue, const char *error)
{
	const struct snapshot_queue_options *options = &queue->options;
	bool memory_may_come_free = false;
	if (options->free_memory(options->context)) {
		queue->clone_failures++;
		memory_may_come_free = queue->clone_failures < MAX_CLONE_FAILURES;
	}
	queue->next_clone_ns = clock_boot_ns() + CLONE_RETRY_MS * NS_PER_MS;
	// The failure is not reported while saving another clone may cure it.
	if (queue->held || queue->saver || memory_may_come_free)
		return;
	const struct snapshot_result result = { .error = error };
	if (can_retry(queue))
		options->on_outcome(options->context, &result);
	else
		complete_causes(queue, queue->requested_end, &result);
}

static void on_cloned(void *context, const char *error)
{
	struct snapshot_queue *queue = context;
	struct snapshot *clone = TAKE_PTR(queue->requested);
	if (error) {
		handle_clone_failure(queue, error);
		snapshot_destroy(clone);
	} else {
		queue->clone_failures = 0;
		hold(queue, clone);
	}
	schedule_advance(queue);
}

static void start_clone(struct snapshot_queue *queue)
{
	const struct snapshot_queue_options *options = &queue->options;
	queue->requested_ns = clock_boot_ns();
	queue->requested_end = queue->count;
	// The clone reaches back from the first waiting cause, rather than from now.
	uint64_t first_ns = MIN(queue->causes[queue->saved_end].time_ns, queue->requested_ns);
	AUTO(buffer_deinit) struct buffer request = { 0 };
	options->write_request(options->context, (queue->requested_ns - first_ns) / NS_PER_MS,
			       &request);
	wire_uint(&request, CLONE_SESSION_REQUEST_IS_HELD, true);
	struct failure err;
	if (snapshot_create(&queue->requested, options->loop,
			    service_socket_connect(options->service, &err), span_of(&request),
			    on_cloned, queue, &err) < 0)
		on_cloned(queue, err.message);
}

// When the next clone is needed, or NEVER. A cause must be waiting.
static uint64_t clone_due_ns(const struct snapshot_queue *queue)
{
	if (queue->is_sealed)
		return NEVER;
	if (queue->options.clones_late) {
		if (queue->held)
			return NEVER;
		return MAX(file_due_ns(queue), queue->next_clone_ns);
	}
	if (queue->count > queue->held_end) // a cause is in no clone yet
		return queue->next_clone_ns;
	// One more clone is needed for what is recorded until the delays are over.
	uint64_t complete_ns = MIN(all_ready_ns(queue), file_due_ns(queue));
	return queue->held_ns < complete_ns ? complete_ns : NEVER;
}

// When the held clone is to be saved, or NEVER. A cause must be waiting.
static uint64_t save_due_ns(const struct snapshot_queue *queue)
{
	if (!queue->held || queue->saver)
		return NEVER;
	// A clone that was made after the file was due is final. Newer causes get the next file.
	if (queue->is_sealed || queue->held_ns >= file_due_ns(queue))
		return 0;
	if (clone_due_ns(queue) != NEVER) // that clone comes first
		return NEVER;
	return file_due_ns(queue);
}

// Saves and clones whatever is due, and sets the timer for the next step.
static void advance(void *context)
{
	struct snapshot_queue *queue = context;
	while (!queue->requested && queue->count > queue->saved_end) {
		uint64_t now_ns = clock_boot_ns();
		uint64_t save_ns = save_due_ns(queue);
		if (save_ns <= now_ns) {
			save_held(queue);
			continue;
		}
		uint64_t clone_ns = clone_due_ns(queue);
		uint64_t next_ns = MIN(save_ns, clone_ns);
		if (clone_ns <= now_ns)
			start_clone(queue);
		else if (next_ns != NEVER)
			timer_start(queue->timer, (next_ns - now_ns) / NS_PER_MS + 1);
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

// Makes room for a new cause in a storm of triggers. The last cause stays if it has a waiter, or if
// the snapshot is to be named for it.
static void drop_last_cause(struct snapshot_queue *queue)
{
	struct snapshot_cause *waiting = queue->causes + queue->saved_end;
	struct snapshot_cause *last = &queue->causes[queue->count - 1];
	if (last->waiter || last == snapshot_causes_main(waiting, queue->count - queue->saved_end))
		return;
	snapshot_cause_deinit(last);
	queue->count--;
	queue->held_end = MIN(queue->held_end, queue->count);
	queue->requested_end = MIN(queue->requested_end, queue->count);
}

void snapshot_queue_set_interval(struct snapshot_queue *queue, uint64_t interval_ns)
{
	if (queue->allowed_ns)
		queue->allowed_ns += interval_ns - queue->interval_ns;
	queue->interval_ns = interval_ns;
	schedule_advance(queue);
}

bool snapshot_queue_add(struct snapshot_queue *queue, struct snapshot_cause cause)
{
	size_t waiting = queue->count - queue->saved_end;
	bool is_within_limit = ready_ns(&cause) >= queue->allowed_ns;
	// A waiting cause has already claimed the next file that the rate limit allows.
	if (waiting && queue->interval_ns)
		is_within_limit = false;
	if (waiting >= MAX_CAUSES)
		drop_last_cause(queue);
	*APPEND(queue->causes, queue->count) = cause;
	schedule_advance(queue);
	return is_within_limit;
}

size_t snapshot_queue_pending(const struct snapshot_queue *queue)
{
	return queue->count;
}

bool snapshot_queue_save_held(struct snapshot_queue *queue)
{
	queue->is_sealed = queue->held != NULL;
	schedule_advance(queue);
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
	schedule_advance(queue);
}
