// A standing session that keeps a ring in memory, and saves it on demand.
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "recorder/recipe.h"
#include "recorder/snapshot.h"
#include "recorder/standing.h"
#include "recorder/standing_session.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

struct waiter {
	snapshot_waiter *call;
	void *context;
};

// One snapshot, and those who wait for it.
struct order {
	struct buffer request; // empty for no order
	struct waiter *waiters;
	size_t waiter_count;
};

struct flight_recorder {
	struct packet_sink sink;
	struct order current, next;
	struct snapshot *snapshot;
	struct trace_file *file;
	bool is_over_quota;
	uint64_t allowed_ns; // when the rate limit lets the next one through
	bool logged_skip;
	uint64_t saved, skipped;
	struct failure error; // of the last one
};

// Names and the like are written once and hold for long, so buffers without events keep all.
static void write_request(const struct standing_plan *plan, struct buffer *out)
{
	wire_string(out, CLONE_SESSION_REQUEST_UNIQUE_SESSION_NAME, plan->message->name);
	for (size_t i = 0; i < plan->config.message->n_buffers; i++) {
		bool has_events = false;
		FOR_EACH(source, plan->config.sources, plan->config.source_count)
			has_events |= source->buffer == i &&
				      !text_equal(source->name, "linux.process_stats") &&
				      !text_equal(source->name, "linux.system_info");
		wire_uint(out, CLONE_SESSION_REQUEST_MAX_AGE_MS,
			  has_events ? (uint64_t)plan->message->flight_recorder->seconds * 1000 +
					       (plan->message->flight_recorder->seconds
							? plan->message->flight_recorder->delay_ms
							: 0)
				     : 0);
	}
}

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct flight_recorder *recorder = (struct flight_recorder *)sink;
	struct trace_file *file = recorder->file;
	recorder->is_over_quota |= !trace_folder_make_room(file->folder, spans_size(pieces, count));
	return !recorder->is_over_quota &&
	       file->output.sink->write(file->output.sink, pieces, count);
}

static void settle(struct order *order, const char *path, const char *error)
{
	FOR_EACH(waiter, order->waiters, order->waiter_count)
		waiter->call(waiter->context, path, error);
	free(order->waiters);
	buffer_deinit(&order->request);
	*order = (struct order){ 0 };
}

static void conclude(struct standing_session *session, const char *error)
{
	struct flight_recorder *recorder = session->state;
	AUTO_FREE char *path = NULL;
	struct failure err;
	if (recorder->file && trace_file_finish(TAKE_PTR(recorder->file), &path, &err) < 0 &&
	    !error)
		error = err.message;
	if (recorder->is_over_quota && !error)
		error = "the snapshot is cut short, since it is larger than quota_kb";
	failure_set(&recorder->error, 0, "%s", or_empty(error));
	recorder->saved += path != NULL;

	AUTO_FREE char *cause = wire_get_string(span_of(&recorder->current.request),
						CLONE_SESSION_REQUEST_CLONE_TRIGGER_NAME);
	if (path)
		log_info("saved %s (%s)", path, cause);
	if (error)
		log_error("%s: %s", session->plan->message->name, error);
	settle(&recorder->current, path, error);
	snapshot_destroy(TAKE_PTR(recorder->snapshot));
}

static void on_done(void *context, const char *error);

static void start_next(struct standing_session *session)
{
	struct flight_recorder *recorder = session->state;
	if (recorder->snapshot || !recorder->next.request.size)
		return;
	recorder->current = recorder->next;
	recorder->next = (struct order){ 0 };
	recorder->is_over_quota = false;
	struct failure err;
	if (trace_file_create(&recorder->file, &session->folder, &err) < 0 ||
	    snapshot_create(&recorder->snapshot, session->loop, session->owner->options.service,
			    span_of(&recorder->current.request), &recorder->sink, on_done, session,
			    &err) < 0)
		conclude(session, err.message);
}

static void on_done(void *context, const char *error)
{
	struct standing_session *session = context;
	conclude(session, error);
	start_next(session);
	standing_proceed(session->owner);
}

static bool passes_rate_limit(struct standing_session *session, struct span hit)
{
	struct flight_recorder *recorder = session->state;
	uint32_t interval_s = session->plan->message->flight_recorder->min_interval_seconds;
	if (clock_boot_ns() >= recorder->allowed_ns) {
		recorder->allowed_ns = clock_boot_ns() + interval_s * NS_PER_S;
		recorder->logged_skip = false;
		return true;
	}
	AUTO_FREE char *cause =
		wire_get_string(hit, OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_TRIGGER_NAME);
	if (!recorder->logged_skip)
		log_warning(
			"%s: no snapshot for \"%s\", or any trigger within %u s of the last one",
			session->plan->message->name, cause, (unsigned)interval_s);
	recorder->logged_skip = true;
	recorder->skipped++;
	return false;
}

static void place_order(struct standing_session *session, struct span hit, struct waiter waiter)
{
#define PAIR(from, to)                                           \
	{                                                        \
		OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_##from,      \
			CLONE_SESSION_REQUEST_CLONE_TRIGGER_##to \
	}
	static const uint32_t pairs[][2] = {
		PAIR(TRIGGER_NAME, NAME),	  PAIR(PRODUCER_NAME, PRODUCER_NAME),
		PAIR(BOOT_TIME_NS, BOOT_TIME_NS), PAIR(PRODUCER_UID, TRUSTED_PRODUCER_UID),
		PAIR(TRIGGER_DELAY_MS, DELAY_MS),
	};
#undef PAIR
	struct order *order = &((struct flight_recorder *)session->state)->next;
	if (!waiter.call && (session->is_leaving || !passes_rate_limit(session, hit)))
		return;
	if (waiter.call)
		*APPEND(order->waiters, order->waiter_count) = waiter;
	order->request.size = 0;
	write_request(session->plan, &order->request);
	FOR_EACH_FIELD(field, hit) {
		FOR_EACH(pair, pairs, ARRAY_SIZE(pairs)) {
			if (field->number == (*pair)[0] && field->bytes.data)
				wire_span(&order->request, (*pair)[1], field->bytes);
			else if (field->number == (*pair)[0])
				wire_uint(&order->request, (*pair)[1], field->value);
		}
	}
	start_next(session);
}

void flight_recorder_save(struct standing_session *session, const char *cause,
			  snapshot_waiter *waiter, void *context)
{
	AUTO(buffer_deinit) struct buffer hit = { 0 };
	wire_string(&hit, OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_TRIGGER_NAME, cause);
	wire_uint(&hit, OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_BOOT_TIME_NS, clock_boot_ns());
	place_order(session, span_of(&hit), (struct waiter){ waiter, context });
}

static void on_trigger(void *context, struct span hit)
{
	place_order(context, hit, (struct waiter){ 0 });
}

static void prepare(struct standing_session *session, struct recording_options *options,
		    struct recording_handler *handler)
{
	(void)session;
	(void)options;
	handler->on_clone_trigger = on_trigger;
}

static bool is_busy(const struct standing_session *session)
{
	return ((const struct flight_recorder *)session->state)->snapshot;
}

static void describe(const struct standing_session *session, struct buffer *out)
{
	const struct flight_recorder *recorder = session->state;
	wire_uint(out, STANDING_STATUS_SNAPSHOTS, recorder->saved);
	wire_uint(out, STANDING_STATUS_SKIPPED_TRIGGERS, recorder->skipped);
	if (*recorder->error.message)
		wire_string(out, STANDING_STATUS_ERROR, recorder->error.message);
	size_t begun = wire_begin(out, STANDING_STATUS_CLONE_REQUEST);
	write_request(session->plan, out);
	wire_end(out, begun);
}

static void init(struct standing_session *session)
{
	struct flight_recorder *recorder = session->state = xcalloc(1, sizeof(*recorder));
	recorder->sink.write = write_packet;
}

// It is not busy, so no order is left.
static void deinit(struct standing_session *session)
{
	free(session->state);
}

const struct standing_mode flight_recorder_mode = {
	.name = "flight_recorder",
	.init = init,
	.deinit = deinit,
	.prepare = prepare,
	.is_busy = is_busy,
	.describe = describe,
};
