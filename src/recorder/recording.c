#include "recorder/recording.h"

#include "base/cleanup.h"
#include "base/loop.h"
#include "ipc/consumer_port.h"
#include "trace_numbers.h"

enum {
	// Upstream's producer never confirms a source whose setup failed.
	START_TIMEOUT_MS = 20000,
	// On top of the config's own waits.
	SILENCE_TIMEOUT_MS = 30000,
	MIN_PERIOD_MS = 10,
};

// Why a flush was asked for. Several can share one.
enum {
	FOR_START = 1 << 0,
	FOR_SYNC = 1 << 1,
	FOR_PERIOD = 1 << 2,
	FOR_STOP = 1 << 3,
};

struct recording {
	uv_loop_t *loop;
	struct recording_options options;
	struct recording_handler handler;
	struct consumer_port *port;
	struct timer *tick_timer, *start_timer, *silence_timer, *done_timer;
	struct trace_statistics statistics;
	struct failure error;

	bool is_bound, has_started, is_stopping, has_ended, is_done;
	// The purposes move along: wanted, in a flush, awaiting a read, in a read.
	unsigned wanted, flushing, flushed, reading_for;
	bool wants_read, is_reading, is_last_read, awaits_stats;

	uint64_t flushed_ms, read_ms, read_bytes, pace_ms;
};

static void call(const struct recording *recording, void (*callback)(void *context))
{
	if (callback && !recording->is_done)
		callback(recording->handler.context);
}

static void on_done_timer(void *context)
{
	struct recording *recording = context;
	struct failure error = recording->error;
	recording->handler.on_done(recording->handler.context,
				   *error.message ? error.message : NULL);
}

static void finish(struct recording *recording)
{
	if (!recording->is_done)
		timer_start(recording->done_timer, 0);
	recording->is_done = true;
}

static void note_error(struct recording *recording, const char *what, const char *why)
{
	if (!*recording->error.message && !recording->is_done)
		failure_set(&recording->error, 0, "%s: %s", what, why);
}

static void expect_answer(struct recording *recording)
{
	const Pb__TraceConfig *config = recording->options.config->message;
	if (recording->is_stopping || !recording->is_bound)
		timer_start(recording->silence_timer, (uint64_t)SILENCE_TIMEOUT_MS +
							      config->flush_timeout_ms +
							      config->data_source_stop_timeout_ms);
	else
		timer_stop(recording->silence_timer);
}

static void on_silence(void *context)
{
	note_error(context, "gave up on the service", "it does not answer");
	finish(context);
}

// A flush and a read run side by side, so that a slow producer does not make the buffers overflow.
static void advance(struct recording *recording)
{
	if (!recording->is_bound || recording->is_done)
		return;
	expect_answer(recording);
	if (recording->wanted && !recording->flushing && !recording->has_ended) {
		recording->flushing = recording->wanted;
		recording->wanted = 0;
		recording->flushed_ms = uv_now(recording->loop);
		consumer_port_flush(recording->port, recording->flushing & FOR_SYNC);
	}
	if (!recording->is_reading && (recording->wants_read || recording->has_ended)) {
		recording->is_reading = true;
		recording->is_last_read = recording->has_ended;
		recording->reading_for = recording->flushed;
		recording->flushed = recording->wants_read = false;
		consumer_port_read(recording->port, 0);
	}
}

static void want_flush(struct recording *recording, unsigned purpose)
{
	recording->wanted |= purpose;
	advance(recording);
}

static void on_flushed(void *context, bool in_time)
{
	(void)in_time; // the statistics count those that were not
	struct recording *recording = context;
	if (recording->flushing & FOR_STOP) {
		consumer_port_disable(recording->port);
	} else {
		recording->flushed |= recording->flushing;
		recording->wants_read = true;
	}
	recording->flushing = 0;
	advance(recording);
}

static void on_packet(void *context, struct span packet)
{
	struct recording *recording = context;
	if (recording->is_done || !recording->options.sink)
		return;
	recording->read_bytes += packet.size;
	if (sink_write(recording->options.sink, packet))
		trace_statistics_add(&recording->statistics, packet);
	if (recording->is_stopping)
		expect_answer(recording);
}

// Aims for an eighth of the buffers in each read, and slows down gradually.
static void set_pace(struct recording *recording)
{
	uint64_t now_ms = uv_now(recording->loop), elapsed_ms = now_ms - recording->read_ms;
	uint64_t enough_ms = elapsed_ms * (recording->options.config->buffer_bytes / 8) /
			     MAX(recording->read_bytes, 1);
	recording->pace_ms = MIN(MAX(MIN(enough_ms, 2 * recording->pace_ms), MIN_PERIOD_MS),
				 recording->options.period_ms);
	recording->read_ms = now_ms;
	recording->read_bytes = 0;
	if (recording->options.is_streaming)
		timer_start(recording->tick_timer, recording->pace_ms);
}

static void get_stats(struct recording *recording)
{
	if (!recording->awaits_stats)
		consumer_port_get_stats(recording->port);
	recording->awaits_stats = true;
}

static void on_read(void *context, bool success)
{
	(void)success; // a session that was refused or displaced has said why
	struct recording *recording = context;
	if (recording->is_last_read) {
		finish(recording);
		return;
	}
	set_pace(recording);
	if (recording->reading_for & FOR_START)
		call(recording, recording->handler.on_started);
	if ((recording->reading_for & FOR_SYNC) &&
	    !((recording->wanted | recording->flushing | recording->flushed) & FOR_SYNC))
		call(recording, recording->handler.on_synced);
	if (recording->reading_for & FOR_PERIOD)
		get_stats(recording);
	call(recording, recording->handler.on_progress);
	recording->is_reading = false;
	advance(recording);
}

static void on_stats(void *context, struct span stats)
{
	struct recording *recording = context;
	recording->awaits_stats = false;
	if (stats.data && !recording->is_last_read)
		recording->statistics.service = service_losses_read(stats);
	call(recording, recording->handler.on_progress);
}

static void on_tick(void *context)
{
	struct recording *recording = context;
	const struct recording_options *options = &recording->options;
	if (recording->has_ended || recording->is_done)
		return;
	timer_start(recording->tick_timer,
		    options->is_streaming ? recording->pace_ms : options->period_ms);
	if (!options->is_streaming) {
		get_stats(recording);
	} else if (options->flush_period_ms && !recording->flushing && !recording->is_stopping &&
		   uv_now(recording->loop) - recording->flushed_ms >= options->flush_period_ms) {
		want_flush(recording, FOR_PERIOD);
	} else if (!recording->is_reading) {
		recording->wants_read = true;
		advance(recording);
	}
}

static void on_started(void *context)
{
	struct recording *recording = context;
	timer_stop(recording->start_timer);
	if (!recording->has_started && !recording->is_stopping)
		want_flush(recording, FOR_START);
	recording->has_started = true;
}

static void on_clone_trigger(void *context, struct span hit)
{
	struct recording *recording = context;
	if (recording->handler.on_clone_trigger && !recording->is_done)
		recording->handler.on_clone_trigger(recording->handler.context, hit);
}

static void on_ended(void *context, const char *error)
{
	struct recording *recording = context;
	if (error)
		note_error(recording,
			   recording->has_started ? "the service ended the session"
						  : "the service refused the session",
			   error);
	recording->has_ended = recording->is_stopping = true;
	advance(recording);
}

static void on_bound(void *context)
{
	struct recording *recording = context;
	const struct trace_config *config = recording->options.config;
	recording->is_bound = true;
	recording->read_ms = recording->flushed_ms = uv_now(recording->loop);
	consumer_port_enable(recording->port, span_of(&config->bytes));
	timer_start(recording->start_timer,
		    config->trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_START_TRACING
			    ? 0
			    : START_TIMEOUT_MS);
	if (recording->options.period_ms)
		timer_start(recording->tick_timer, recording->options.period_ms);
	advance(recording);
}

static void on_closed(void *context, const char *reason)
{
	note_error(context, "lost the service", reason);
	finish(context);
}

int recording_create(struct recording **out, uv_loop_t *loop, int fd,
		     const struct recording_options *options,
		     const struct recording_handler *handler, struct failure *err)
{
	struct recording *recording = xmalloc(sizeof(*recording));
	*recording = (struct recording){
		.loop = loop,
		.options = *options,
		.handler = *handler,
		.tick_timer = loop_timer_create(loop, on_tick, recording),
		.start_timer = loop_timer_create(loop, on_started, recording),
		.silence_timer = loop_timer_create(loop, on_silence, recording),
		.done_timer = loop_timer_create(loop, on_done_timer, recording),
		.pace_ms = MIN_PERIOD_MS,
	};
	const struct consumer_handler calls = {
		.on_bound = on_bound,
		.on_closed = on_closed,
		.on_started = on_started,
		.on_clone_trigger = on_clone_trigger,
		.on_ended = on_ended,
		.on_flushed = on_flushed,
		.on_packet = on_packet,
		.on_read = on_read,
		.on_stats = on_stats,
		.context = recording,
	};
	expect_answer(recording);
	int result = consumer_port_create(&recording->port, loop, fd, &calls, err);
	if (result < 0)
		recording_destroy(recording);
	else
		*out = recording;
	return result;
}

void recording_destroy(struct recording *recording)
{
	if (!recording)
		return;
	consumer_port_destroy(recording->port);
	loop_timer_destroy(recording->tick_timer);
	loop_timer_destroy(recording->start_timer);
	loop_timer_destroy(recording->silence_timer);
	loop_timer_destroy(recording->done_timer);
	trace_statistics_deinit(&recording->statistics);
	free(recording);
}

void recording_stop(struct recording *recording)
{
	if (recording->is_stopping)
		return;
	recording->is_stopping = true;
	want_flush(recording, FOR_STOP);
}

void recording_sync(struct recording *recording)
{
	if (!recording->is_stopping)
		want_flush(recording, FOR_SYNC);
}

const struct trace_statistics *recording_statistics(const struct recording *recording)
{
	return &recording->statistics;
}
