// A standing session that writes everything, into rotated files.
#include "output/rotation.h"
#include "recorder/persistent/standing_session.h"

#include "base/log.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	READ_PERIOD_MS = 1000,
	LOSS_LOG_PERIOD_MS = 60000
};

struct continuous {
	struct rotation rotation;
	struct timer *age_timer;
	uint64_t logged_losses, logged_ms;
};

static void start_aging(struct standing_session *session)
{
	uint32_t seconds = session->plan->message->continuous->file_seconds;
	if (seconds)
		timer_start(((struct continuous *)session->state)->age_timer,
			    (uint64_t)seconds * 1000);
}

static void on_cut(void *context)
{
	struct standing_session *session = context;
	recording_sync(session->recording);
	start_aging(session);
}

static void on_age(void *context)
{
	struct standing_session *session = context;
	start_aging(session);
	rotation_cut(&((struct continuous *)session->state)->rotation);
}

static void on_synced(void *context)
{
	rotation_complete_cut(
		&((struct continuous *)((struct standing_session *)context)->state)->rotation);
}

static void log_losses(struct standing_session *session)
{
	struct continuous *continuous = session->state;
	const struct trace_statistics *statistics = recording_statistics(session->recording);
	uint64_t chunks =
		statistics->service.overwritten_chunks + statistics->service.discarded_chunks;
	uint64_t losses = statistics->kernel_lost + statistics->producer_lost + chunks,
		 now_ms = uv_now(session->loop);
	if (losses == continuous->logged_losses ||
	    (continuous->logged_ms && now_ms - continuous->logged_ms < LOSS_LOG_PERIOD_MS))
		return;
	log_warning("%s has lost %llu events in the kernel (raise kernel_buffer_kb), %llu in "
		    "shared memory, and %llu chunks in the service (raise buffer_kb)",
		    session->plan->message->name, (unsigned long long)statistics->kernel_lost,
		    (unsigned long long)statistics->producer_lost, (unsigned long long)chunks);
	continuous->logged_losses = losses;
	continuous->logged_ms = now_ms;
}

static void on_progress(void *context)
{
	struct standing_session *session = context;
	rotation_flush(&((struct continuous *)session->state)->rotation);
	log_losses(session);
}

static void prepare(struct standing_session *session, struct recording_options *options,
		    struct recording_handler *handler)
{
	struct continuous *continuous = session->state;
	continuous->rotation = (struct rotation){ .folder = &session->folder,
						  .file_bytes = session->plan->file_bytes,
						  .on_cut = on_cut,
						  .context = session };
	rotation_init(&continuous->rotation);
	options->sink = &continuous->rotation.sink;
	options->is_streaming = true;
	options->flush_period_ms = session->plan->message->continuous->flush_period_ms;
	options->period_ms = MIN(READ_PERIOD_MS, options->flush_period_ms);
	handler->on_progress = on_progress;
	handler->on_synced = on_synced;
	start_aging(session);
}

static void on_ended(struct standing_session *session)
{
	struct continuous *continuous = session->state;
	timer_stop(continuous->age_timer);
	rotation_deinit(&continuous->rotation);
}

static void describe(struct standing_session *session, struct buffer *out)
{
	const struct rotation *rotation = &((const struct continuous *)session->state)->rotation;
	wire_uint(out, STANDING_STATUS_UNWRITTEN_BYTES, rotation->unwritten_bytes);
	if (session->recording)
		wire_uint(out, STANDING_STATUS_PRODUCER_LOST_EVENTS,
			  recording_statistics(session->recording)->producer_lost);
	if (*rotation->error.message)
		wire_string(out, STANDING_STATUS_ERROR, rotation->error.message);
}

static void init(struct standing_session *session)
{
	struct continuous *continuous = session->state = xcalloc(1, sizeof(*continuous));
	continuous->age_timer = loop_timer_create(session->loop, on_age, session);
}

static void deinit(struct standing_session *session)
{
	loop_timer_destroy(((struct continuous *)session->state)->age_timer);
	free(session->state);
}

const struct standing_mode continuous_mode = {
	.name = "continuous",
	.init = init,
	.deinit = deinit,
	.prepare = prepare,
	.on_ended = on_ended,
	.describe = describe,
};
