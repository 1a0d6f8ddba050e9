// A standing session that keeps a ring in memory, and saves it on demand.
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "output/quota.h"
#include "recorder/persistent/standing.h"
#include "recorder/persistent/standing_session.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define HIT(name) OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_##name

enum {
	RESERVE_RETRY_MS = 60000,
	SERVICE_PACKET_BYTES = 64 << 10, // what a snapshot is allowed beyond its buffers
};

// Each has a rate limit of its own, so that no other user can put off the snapshot of a crash.
enum queue_kind {
	FOR_TRUSTED,   // kernel events, SIGUSR1, and trusted users' triggers
	FOR_UNTRUSTED, // other users' triggers
	FOR_COMMAND,   // `traceferry snapshot`, which has no limit
	QUEUE_COUNT
};

struct flight_recorder {
	struct snapshot_queue *queues[QUEUE_COUNT];
	struct timer *reserve_timer;
	uint64_t saved, over_limit;
	struct failure error; // of the last attempt
};

// Names and the like are written once and hold for long, so buffers without events keep all.
static void write_request(void *context, uint64_t extra_ms, struct buffer *out)
{
	const struct standing_plan *plan = ((const struct standing_session *)context)->plan;
	uint64_t seconds = plan->message->flight_recorder->seconds;
	wire_string(out, CLONE_SESSION_REQUEST_UNIQUE_SESSION_NAME, plan->message->name);
	for (size_t i = 0; i < plan->config.message->n_buffers; i++) {
		bool has_events = false;
		FOR_EACH(source, plan->config.sources, plan->config.source_count)
			has_events |= source->buffer == i &&
				      !text_equal(source->name, "linux.process_stats") &&
				      !text_equal(source->name, "linux.system_info");
		wire_uint(out, CLONE_SESSION_REQUEST_MAX_AGE_MS,
			  has_events && seconds ? seconds * 1000 + extra_ms : 0);
	}
}

static void reserve_room(void *context)
{
	struct standing_session *session = context;
	struct flight_recorder *recorder = session->state;
	// While a snapshot is being written it has the reserve, and its outcome leads here again.
	if (!session->is_ending && !session->folder.open_files && !quota_reserve(&session->folder))
		timer_start(recorder->reserve_timer, RESERVE_RETRY_MS);
}

static void on_outcome(void *context, const char *path, const char *error)
{
	struct standing_session *session = context;
	struct flight_recorder *recorder = session->state;
	if (error && !text_equal(error, recorder->error.message))
		log_error("%s: %s", session->plan->message->name, error);
	failure_set(&recorder->error, 0, "%s", or_empty(error));
	recorder->saved += path != NULL;
	reserve_room(session);
	standing_proceed(session->owner);
}

static bool release_clones(void *context)
{
	struct flight_recorder *recorder = ((struct standing_session *)context)->state;
	bool has_any = false;
	FOR_EACH(queue, recorder->queues, QUEUE_COUNT)
		has_any |= snapshot_queue_save_held(*queue);
	return has_any;
}

static void add_cause(struct standing_session *session, enum queue_kind kind,
		      struct snapshot_cause cause)
{
	struct flight_recorder *recorder = session->state;
	struct snapshot_queue *queue = recorder->queues[kind];
	bool is_first = !snapshot_queue_pending(queue);
	if (snapshot_queue_add(queue, cause) || session->is_ending)
		return;
	recorder->over_limit++;
	if (is_first)
		log_info("%s: the snapshot for \"%s\" is put off, since the last one was within %u "
			 "s",
			 session->plan->message->name, cause.name,
			 (unsigned)session->plan->message->flight_recorder->min_interval_seconds);
}

void flight_recorder_save(struct standing_session *session, const char *cause,
			  snapshot_waiter *waiter, void *context)
{
	add_cause(session, waiter ? FOR_COMMAND : FOR_TRUSTED,
		  (struct snapshot_cause){ .name = xstrdup(cause),
					   .producer = xstrdup(""),
					   .time_ns = clock_boot_ns(),
					   .waiter = waiter,
					   .context = context });
}

static void on_trigger(void *context, struct span hit)
{
	struct standing_session *session = context;
	add_cause(session, wire_get_uint(hit, HIT(IS_TRUSTED)) ? FOR_TRUSTED : FOR_UNTRUSTED,
		  (struct snapshot_cause){
			  .name = wire_get_string(hit, HIT(TRIGGER_NAME)),
			  .producer = wire_get_string(hit, HIT(PRODUCER_NAME)),
			  .uid = (uint32_t)wire_get_uint(hit, HIT(PRODUCER_UID)),
			  .delay_ms = session->plan->message->flight_recorder->delay_ms,
			  .time_ns = wire_get_uint(hit, HIT(BOOT_TIME_NS)),
			  .is_kernel_event = wire_get_uint(hit, HIT(IS_KERNEL_EVENT)),
		  });
}

static void prepare(struct standing_session *session, struct recording_options *options,
		    struct recording_handler *handler)
{
	(void)session;
	(void)options;
	handler->on_clone_trigger = on_trigger;
}

// The next recording has another ring, whose clones cannot stand in for this one's.
static void on_ended(struct standing_session *session)
{
	if (!session->is_ending)
		release_clones(session);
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
	return !count_pending(recorder);
}

static void describe(struct standing_session *session, struct buffer *out)
{
	const struct flight_recorder *recorder = session->state;
	wire_uint(out, STANDING_STATUS_SNAPSHOTS, recorder->saved);
	wire_uint(out, STANDING_STATUS_SKIPPED_TRIGGERS, recorder->over_limit);
	wire_uint(out, STANDING_STATUS_PENDING_TRIGGERS, count_pending(recorder));
	wire_uint(out, STANDING_STATUS_RESERVED_BYTES,
		  trace_folder_reserved_bytes(&session->folder));
	if (*recorder->error.message)
		wire_string(out, STANDING_STATUS_ERROR, recorder->error.message);
	size_t begun = wire_begin(out, STANDING_STATUS_CLONE_REQUEST);
	write_request(session, session->plan->message->flight_recorder->delay_ms, out);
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
	uint64_t interval_s = session->plan->message->flight_recorder->min_interval_seconds;
	return snapshot_queue_create(&(struct snapshot_queue_options){
		.loop = session->loop,
		.service = session->owner->options.service,
		.folder = &session->folder,
		.class = kind == FOR_UNTRUSTED ? FILE_UNTRUSTED : FILE_TRUSTED,
		.interval_ns = kind == FOR_COMMAND ? 0 : interval_s * NS_PER_S,
		.clone_gap_ns = kind == FOR_UNTRUSTED ? NS_PER_S : 0,
		.clones_late = cloning_empties_a_buffer(session->plan->config.message),
		.never_retries = kind == FOR_COMMAND,
		.write_request = write_request,
		.free_memory = release_clones,
		.on_outcome = on_outcome,
		.context = session,
	});
}

static void init(struct standing_session *session)
{
	struct flight_recorder *recorder = session->state = xcalloc(1, sizeof(*recorder));
	for (enum queue_kind kind = 0; kind < QUEUE_COUNT; kind++)
		recorder->queues[kind] = create_queue(session, kind);
	uint64_t snapshot_bytes = session->plan->config.buffer_bytes + SERVICE_PACKET_BYTES;
	session->folder.snapshot_bytes[FILE_TRUSTED] = snapshot_bytes;
	if (session->plan->message->flight_recorder->n_trigger)
		session->folder.snapshot_bytes[FILE_UNTRUSTED] = snapshot_bytes;
	recorder->reserve_timer = loop_timer_create(session->loop, reserve_room, session);
	reserve_room(session);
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
	.on_ended = on_ended,
	.finish_saving = finish_saving,
	.describe = describe,
};
