#include "recorder/persistent/continuous.h"

#include <inttypes.h>

#include "base/log.h"
#include "output/rotation.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	READ_PERIOD_MS = 1000,
	LOSS_LOG_PERIOD_MS = 60000
};

struct continuous {
	struct rotation rotation; // set up anew for each recording
	struct timer *age_timer;  // cuts the file after file_seconds
	// The sum of the losses in the last warning, and the loop's time then.
	uint64_t logged_losses, logged_ms;
};

static struct continuous *state_of(const struct standing_session *session)
{
	return session->state;
}

static void restart_age_timer(struct standing_session *session)
{
	uint32_t seconds = session->plan->message->continuous->file_seconds;
	if (seconds)
		timer_start(state_of(session)->age_timer, (uint64_t)seconds * 1000);
}

static void on_file_too_old(void *context)
{
	struct standing_session *session = context;
	restart_age_timer(session);
	rotation_cut(&state_of(session)->rotation);
}

// The old file stays open until the sources have cleared their incremental state, and all that they
// wrote before has been read. on_synced tells when that is.
static void on_cut(void *context)
{
	struct standing_session *session = context;
	recording_sync(session->recording);
	restart_age_timer(session);
}

static void on_synced(void *context)
{
	rotation_complete_cut(&state_of(context)->rotation);
}

// Warns when the losses have changed, but no more than once a minute.
static void log_losses(struct standing_session *session)
{
	struct continuous *continuous = state_of(session);
	const struct trace_statistics *statistics = recording_statistics(session->recording);
	uint64_t chunks =
		statistics->service.overwritten_chunks + statistics->service.discarded_chunks;
	uint64_t losses = statistics->kernel_lost + statistics->producer_lost + chunks;
	if (losses == continuous->logged_losses)
		return;
	uint64_t now_ms = uv_now(session->environment->loop);
	if (continuous->logged_ms && now_ms - continuous->logged_ms < LOSS_LOG_PERIOD_MS)
		return;
	log_warning("%s has lost %" PRIu64
		    " events in the kernel (raise kernel_buffer_kb), %" PRIu64
		    " in shared memory, and %" PRIu64 " chunks in the service (raise buffer_kb)",
		    session->plan->message->name, statistics->kernel_lost,
		    statistics->producer_lost, chunks);
	continuous->logged_losses = losses;
	continuous->logged_ms = now_ms;
}

static void on_progress(void *context)
{
	struct standing_session *session = context;
	rotation_flush(&state_of(session)->rotation);
	log_losses(session);
}

static void prepare(struct standing_session *session, struct recording_options *options,
		    struct recording_handler *handler)
{
	struct rotation *rotation = &state_of(session)->rotation;
	rotation_init(rotation, &session->folder, session->plan->file_bytes, on_cut, session);
	options->sink = &rotation->sink;
	options->is_streaming = true;
	options->flush_period_ms = session->plan->message->continuous->flush_period_ms;
	options->period_ms = MIN(READ_PERIOD_MS, options->flush_period_ms);
	handler->on_progress = on_progress;
	handler->on_synced = on_synced;
	restart_age_timer(session);
}

static void on_ended(struct standing_session *session)
{
	struct continuous *continuous = state_of(session);
	timer_stop(continuous->age_timer);
	rotation_deinit(&continuous->rotation);
}

static void describe(struct standing_session *session, struct buffer *out)
{
	const struct rotation *rotation = &state_of(session)->rotation;
	wire_uint(out, STANDING_STATUS_UNWRITTEN_BYTES, rotation->unwritten_bytes);
	if (session->recording)
		wire_uint(out, STANDING_STATUS_PRODUCER_LOST_EVENTS,
			  recording_statistics(session->recording)->producer_lost);
	if (*rotation->error.message)
		wire_string(out, STANDING_STATUS_ERROR, rotation->error.message);
}

static void init(struct standing_session *session)
{
	struct continuous *continuous = xcalloc(1, sizeof(*continuous));
	continuous->age_timer =
		loop_timer_create(session->environment->loop, on_file_too_old, session);
	session->state = continuous;
}

static void deinit(struct standing_session *session)
{
	struct continuous *continuous = state_of(session);
	loop_timer_destroy(continuous->age_timer);
	free(continuous);
}

const struct standing_mode continuous_mode = {
	.name = "continuous",
	.init = init,
	.deinit = deinit,
	.prepare = prepare,
	.on_ended = on_ended,
	.describe = describe,
};
