// Each request for a snapshot, called a cause, goes into one of three queues:
//
//   kernel event, trusted trigger -+
//   SIGUSR1, the producer's death -+--> FOR_TRUSTED ----+
//   `traceferry snapshot` ------------> FOR_COMMAND ----+--> trusted files
//   another user's trigger -----------> FOR_UNTRUSTED -----> untrusted files
//
// A queue clones the session's ring buffers in the service, holds the clone while the delay and its
// rate limit run, and has a saver write it. snapshot_queue.c and snapshot_saver.c show their
// states. This file has what the queues share:
//
// - The service's memory. When a clone fails, all queues save the clones that they hold.
// - The disk. Room is reserved for the next file of each class:
//
//            quota_reserve gets enough             a saver creates its file
//     SHORT ---------------------------> RESERVED --------------------------> IN USE
//       ^                                                                       |
//       +------------------------- the attempt to save ends --------------------+
//
//   While SHORT, quota_reserve is called every RESERVE_RETRY_MS. A saver uses what there is.
#include "recorder/persistent/flight_recorder.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "output/quota.h"
#include "recorder/flight_config.h"
#include "recorder/persistent/abandoned_rings.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	RESERVE_RETRY_MS = 60000,
	SERVICE_PACKET_BYTES = 64 << 10, // a snapshot's allowance for the service's own packets
};

// Each queue has its own rate limit, so that no other user can put off the snapshot of a crash.
enum queue_kind {
	FOR_TRUSTED,
	FOR_UNTRUSTED,
	FOR_COMMAND, // has no rate limit, and reports a failure rather than trying again
	QUEUE_COUNT
};

struct flight_recorder {
	struct snapshot_queue *queues[QUEUE_COUNT];
	struct timer *reserve_timer;
	uint64_t put_off_count;	 // of causes that came over the rate limit
	uint64_t withheld_count; // of snapshots that the budget had no room for
	struct items withheld;	 // in those, and in the parts that it has cut from others
	struct failure error;	 // of the last attempt to save; empty if that went well
	// If the budget was the cause, the error holds only while its day and its size are these.
	bool is_error_of_budget;
	uint64_t error_day, error_day_bytes;
};

static const Pb__StandingSession__FlightRecorder *
settings_of(const struct standing_session *session)
{
	return session->plan->message->flight_recorder;
}

static void write_clone_request(void *context, uint64_t extra_ms, struct buffer *out)
{
	const struct standing_session *session = context;
	uint64_t seconds = settings_of(session)->seconds;
	flight_config_write_clone_request(&session->plan->config,
					  seconds ? seconds * 1000 + extra_ms : 0, out);
}

// A job.
static void grow_reserve(void *context)
{
	struct standing_session *session = context;
	struct flight_recorder *recorder = session->state;
	// A snapshot that is being written has the reserve. on_outcome asks for it again.
	if (!session->is_ending && !session->is_off && !session->folder.open_files &&
	    !quota_reserve(&session->folder))
		timer_start(recorder->reserve_timer, RESERVE_RETRY_MS);
}

static void reserve_room(void *context)
{
	struct standing_session *session = context;
	if (!session->is_ending)
		worker_post(session->worker, grow_reserve, NULL, session);
}

static void on_outcome(void *context, const struct snapshot_result *result)
{
	struct standing_session *session = context;
	struct flight_recorder *recorder = session->state;
	items_add(&recorder->withheld, result->withheld);
	recorder->withheld_count += result->is_withheld;
	// Each file's identity counts the snapshots that were withheld since the file before it.
	uint64_t *unreported = &session->folder.identity.withheld_snapshots;
	*unreported = result->path ? 0 : *unreported + result->is_withheld;
	const char *error = result->error;
	// An error that repeats with every attempt is logged once.
	if (error && !text_equal(error, recorder->error.message))
		log_error("%s: %s", session->plan->message->name, error);
	failure_set(&recorder->error, 0, "%s", or_empty(error));
	recorder->is_error_of_budget = result->is_withheld;
	recorder->error_day = session->folder.share.day;
	recorder->error_day_bytes = session->folder.set->budget.day_bytes;
	reserve_room(session);
	standing_session_notify(session);
}

// Has every queue save the clone that it holds. False if no queue has a clone.
static bool save_held_clones(void *context)
{
	struct standing_session *session = context;
	struct flight_recorder *recorder = session->state;
	bool has_any = false;
	FOR_EACH(queue, recorder->queues, QUEUE_COUNT)
		if (snapshot_queue_save_held(*queue))
			has_any = true;
	return has_any;
}

static void add_cause(struct standing_session *session, enum queue_kind kind,
		      struct snapshot_cause cause)
{
	struct flight_recorder *recorder = session->state;
	struct snapshot_queue *queue = recorder->queues[kind];
	bool is_first = snapshot_queue_pending(queue) == 0;
	bool is_within_limit = snapshot_queue_add(queue, cause);
	// The rate limit does not apply to a session that is ending.
	if (is_within_limit || session->is_ending)
		return;
	recorder->put_off_count++;
	if (is_first)
		log_info("%s: the snapshot for \"%s\" is put off, since the last one was within %u "
			 "s",
			 session->plan->message->name, cause.name,
			 (unsigned)settings_of(session)->min_interval_seconds);
}

void flight_recorder_save(struct standing_session *session, const char *cause, pid_t lost_producer,
			  snapshot_waiter *waiter, void *context)
{
	struct snapshot_cause request = {
		.name = xstrdup(cause),
		.producer = xstrdup(""),
		.time_ns = clock_boot_ns(),
		.is_crash = lost_producer != 0,
		.waiter = waiter,
		.context = context,
	};
	if (lost_producer)
		abandoned_rings_read(session->environment->fs, session->plan, lost_producer,
				     &request.events);
	add_cause(session, waiter ? FOR_COMMAND : FOR_TRUSTED, request);
}

// `hit` is a CloneTriggerHit from the service.
static void on_trigger(void *context, struct span hit)
{
	struct standing_session *session = context;
	struct snapshot_cause cause = snapshot_cause_of_hit(hit, settings_of(session)->delay_ms);
	bool is_trusted = wire_get_uint(hit, OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_IS_TRUSTED);
	add_cause(session, is_trusted ? FOR_TRUSTED : FOR_UNTRUSTED, cause);
}

static void prepare(struct standing_session *session, struct recording_options *options,
		    struct recording_handler *handler)
{
	(void)session;
	(void)options;
	handler->on_clone_trigger = on_trigger;
}

// The next recording starts with empty buffers, so no clone of it may replace a held one.
static void on_ended(struct standing_session *session)
{
	if (!session->is_ending)
		save_held_clones(session);
}

static size_t count_pending(const struct flight_recorder *recorder)
{
	size_t count = 0;
	FOR_EACH(queue, recorder->queues, QUEUE_COUNT)
		count += snapshot_queue_pending(*queue);
	return count;
}

static bool finish_saving(struct standing_session *session)
{
	struct flight_recorder *recorder = session->state;
	FOR_EACH(queue, recorder->queues, QUEUE_COUNT)
		snapshot_queue_finish(*queue);
	return count_pending(recorder) == 0;
}

static void describe(struct standing_session *session, struct running_session *running,
		     struct buffer *out)
{
	running->is_flight_recorder = true;
	const struct flight_recorder *recorder = session->state;
	wire_uint(out, STANDING_STATUS_SNAPSHOTS, session->folder.finished_count);
	wire_uint(out, STANDING_STATUS_SKIPPED_TRIGGERS, recorder->put_off_count);
	wire_uint(out, STANDING_STATUS_PENDING_TRIGGERS, count_pending(recorder));
	wire_uint(out, STANDING_STATUS_RESERVED_BYTES,
		  trace_folder_reserved_bytes(&session->folder));
	wire_uint(out, STANDING_STATUS_WITHHELD_SNAPSHOTS, recorder->withheld_count);
	wire_span(out, STANDING_STATUS_LABELS, session->folder.identity.labels);
	wire_uint(out, STANDING_STATUS_HIDES_SYSTEM, session->folder.identity.hides_system);
	running->withheld = recorder->withheld;
	const struct budget *budget = &session->folder.set->budget;
	bool has_new_budget =
		recorder->is_error_of_budget && (recorder->error_day != budget->day.number ||
						 recorder->error_day_bytes != budget->day_bytes);
	if (*recorder->error.message && !has_new_budget)
		wire_string(out, STANDING_STATUS_ERROR, recorder->error.message);
	// With this request, `traceferry snapshot -o` makes its own clone.
	size_t begun = wire_begin(out, STANDING_STATUS_CLONE_REQUEST);
	write_clone_request(session, settings_of(session)->delay_ms, out);
	wire_end(out, begun);
}

static bool cloning_empties_a_buffer(const Pb__TraceConfig *config)
{
	FOR_EACH(buffer, config->buffers, config->n_buffers)
		if ((*buffer)->transfer_on_clone || (*buffer)->clear_before_clone)
			return true;
	return false;
}

static struct snapshot_queue *create_queue(struct standing_session *session, enum queue_kind kind)
{
	struct snapshot_queue_options options = {
		.loop = session->environment->loop,
		.service = session->environment->service,
		.folder = &session->folder,
		.worker = session->worker,
		.class = FILE_TRUSTED,
		.clones_late = cloning_empties_a_buffer(session->plan->config.message),
		.write_request = write_clone_request,
		.free_memory = save_held_clones,
		.on_outcome = on_outcome,
		.context = session,
	};
	if (kind == FOR_UNTRUSTED) {
		options.class = FILE_UNTRUSTED;
		options.clone_gap_ns = NS_PER_S; // so that no user can keep the service cloning
	} else if (kind == FOR_COMMAND) {
		options.never_retries = true;
	}
	return snapshot_queue_create(&options);
}

static void on_changed(struct standing_session *session)
{
	struct flight_recorder *recorder = session->state;
	uint64_t interval_ns = (uint64_t)settings_of(session)->min_interval_seconds * NS_PER_S;
	snapshot_queue_set_interval(recorder->queues[FOR_TRUSTED], interval_ns);
	snapshot_queue_set_interval(recorder->queues[FOR_UNTRUSTED], interval_ns);
	uint64_t snapshot_bytes = session->plan->config.buffer_bytes + SERVICE_PACKET_BYTES;
	session->folder.snapshot_bytes[FILE_TRUSTED] = snapshot_bytes;
	// Other users can ask for a snapshot only through a named trigger.
	session->folder.snapshot_bytes[FILE_UNTRUSTED] =
		settings_of(session)->n_trigger ? snapshot_bytes : 0;
	reserve_room(session);
}

static void init(struct standing_session *session)
{
	struct flight_recorder *recorder = xcalloc(1, sizeof(*recorder));
	session->state = recorder;
	for (enum queue_kind kind = 0; kind < QUEUE_COUNT; kind++)
		recorder->queues[kind] = create_queue(session, kind);
	recorder->reserve_timer =
		loop_timer_create(session->environment->loop, reserve_room, session);
	on_changed(session);
}

static void deinit(struct standing_session *session)
{
	struct flight_recorder *recorder = session->state;
	FOR_EACH(queue, recorder->queues, QUEUE_COUNT)
		snapshot_queue_destroy(*queue);
	loop_timer_destroy(recorder->reserve_timer);
	free(recorder);
}

const struct standing_mode flight_recorder_mode = {
	.name = "flight_recorder",
	.init = init,
	.deinit = deinit,
	.prepare = prepare,
	.on_changed = on_changed,
	.on_ended = on_ended,
	.finish_saving = finish_saving,
	.describe = describe,
};
