// The life of a recording, with the member that marks each state:
//
//   CONNECTING
//       | the port is bound, and the config is sent
//   STARTING (is_bound)
//       | all sources have started, or the time for that is over; a flush, a read and the
//       | statistics then tell how each has fared
//   RUNNING (has_started)
//       | recording_stop, which is also possible earlier; a flush follows, and then the disable
//   STOPPING (is_stopping)
//       | the service ends the session, which it can also do by itself at any time
//   DRAINING (has_ended)
//       | the last read is over; or, in any state, the service is lost or stays silent
//   DONE (is_done): a timer calls on_done
#include "recorder/recording.h"

#include "account/account.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "ipc/consumer_port.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	// How long the service may leave us without an answer, beyond the config's own timeouts.
	SILENCE_TIMEOUT_MS = 30000,
	MIN_PERIOD_MS = 10,
	// Little enough to be read while it is in the CPU's cache, and for its memory to be reused.
	ANNOUNCE_BYTES = 512 << 10,
};

// The purposes of a flush, as bits, since one flush can serve several.
enum {
	FOR_START = 1 << 0,
	FOR_SYNC = 1 << 1,
	FOR_PERIOD = 1 << 2,
	FOR_STOP = 1 << 3,
	FOR_REFRESH = 1 << 4,
	FOR_PAUSE = 1 << 5, // with FOR_PERIOD: the last one, if it brings nothing
};

struct recording {
	uv_loop_t *loop;
	struct recording_options options;
	struct recording_handler handler;
	struct consumer_port *port;
	struct timer *tick_timer;    // for the periodic reads, flushes and statistics
	struct timer *start_timer;   // ends the wait for the sources to start
	struct timer *silence_timer; // ends the wait for the service
	struct timer *done_timer;    // calls on_done from outside the port's callbacks
	struct account early;	     // of the packets until has_started
	struct buffer stats;
	struct failure error; // the first

	bool is_bound, has_started, is_stopping, has_ended, is_done;
	bool all_confirmed;  // the service has said that all sources have started
	bool flush_was_late; // the latest
	bool is_held, was_disabled;

	// One flush and one read can be under way at a time. Each purpose moves through these sets:
	//
	//   wanted --flush begins--> flushing --flush ends--> flushed --read begins--> reading_for
	//
	// The purpose is fulfilled when that read ends, but FOR_START goes on to the statistics, in
	// `counting_for`. FOR_REFRESH goes there from the flush, and FOR_STOP needs only the flush.
	unsigned wanted, flushing, flushed, reading_for, counting_for;
	unsigned awaited_stats;
	bool wants_read, is_reading, is_last_read;

	// On the boot clock: when the flush began that is under way, that has ended, and that the
	// read follows.
	uint64_t flushing_ns, flushed_ns, reading_ns;
	uint64_t flushed_ms; // the loop's time when the last flush began
	uint64_t read_ms;    // the loop's time when the last read ended
	uint64_t read_bytes; // since then
	uint64_t pace_ms;    // the time between two reads while streaming

	// For waits_for_data.
	uint64_t data_count; // the queue's, after the latest periodic flush
	bool is_quiet;	     // that flush has brought nothing
	bool is_paused;
};

static void notify(const struct recording *recording, void (*callback)(void *context))
{
	if (callback && !recording->is_done)
		callback(recording->handler.context);
}

static void on_done_timer(void *context)
{
	struct recording *recording = context;
	struct failure error = recording->error; // a copy, as on_done may destroy the recording
	recording->handler.on_done(recording->handler.context,
				   *error.message ? error.message : NULL);
}

static void finish(struct recording *recording)
{
	if (recording->is_done)
		return;
	timer_start(recording->done_timer, 0);
	recording->is_done = true;
	if (recording->options.queue) // which may go before the recording does
		recording->options.queue->on_full = NULL;
}

static void set_error(struct recording *recording, const char *what, const char *why)
{
	if (!*recording->error.message && !recording->is_done)
		failure_set(&recording->error, 0, "%s: %s", what, why);
}

// The service's silence is timed while connecting and while stopping, when a user is waiting.
static void restart_silence_timer(struct recording *recording)
{
	if (recording->is_bound && (!recording->is_stopping || recording->is_held)) {
		timer_stop(recording->silence_timer);
		return;
	}
	const Pb__TraceConfig *config = recording->options.config->message;
	uint64_t timeout_ms = (uint64_t)SILENCE_TIMEOUT_MS + config->flush_timeout_ms +
			      config->data_source_stop_timeout_ms;
	timer_start(recording->silence_timer, timeout_ms);
}

static void on_silence(void *context)
{
	set_error(context, "gave up on the service", "it does not answer");
	finish(context);
}

static void begin_flush(struct recording *recording)
{
	recording->flushing = recording->wanted;
	recording->wanted = 0;
	recording->flushed_ms = uv_now(recording->loop);
	recording->flushing_ns = clock_boot_ns();
	enum flush_kind kind =
		recording->flushing & FOR_PAUSE ? FLUSH_THEN_ANNOUNCING : FLUSH_PLAIN;
	consumer_port_flush(recording->port,
			    recording->flushing & FOR_SYNC ? FLUSH_AFTER_CLEARING : kind);
}

static void begin_read(struct recording *recording)
{
	recording->is_reading = true;
	recording->is_last_read = recording->has_ended;
	recording->reading_for = recording->flushed;
	recording->reading_ns = recording->flushed_ns;
	recording->flushed = 0;
	recording->wants_read = false;
	struct read_options options = { .applies_filter = recording->options.config->filter };
	if (recording->options.waits_for_data)
		options.announce_bytes = recording->reading_for & FOR_PAUSE ? 1 : ANNOUNCE_BYTES;
	consumer_port_read(recording->port, options);
}

static void disable(struct recording *recording)
{
	if (!recording->was_disabled)
		consumer_port_disable(recording->port);
	recording->was_disabled = true;
}

// Begins whatever is wanted and possible now. A flush and a read run side by side, so that a
// producer that is slow to flush does not make the buffers overflow.
static void advance(struct recording *recording)
{
	if (!recording->is_bound || recording->is_done)
		return;
	restart_silence_timer(recording);
	if (recording->wanted && !recording->flushing && !recording->has_ended)
		begin_flush(recording);
	// The reply to the last flush cannot reach us, and the tracing must end all the same.
	if (recording->is_stopping && recording->is_held && !recording->has_ended)
		disable(recording);
	if (!recording->is_reading && (recording->wants_read || recording->has_ended))
		begin_read(recording);
}

static void want_flush(struct recording *recording, unsigned purpose)
{
	recording->wanted |= purpose;
	advance(recording);
}

static void get_stats(struct recording *recording, unsigned purposes)
{
	if (recording->awaited_stats && !purposes)
		return;
	recording->counting_for |= purposes;
	recording->awaited_stats++;
	consumer_port_get_stats(recording->port);
}

static void on_flushed(void *context, bool in_time)
{
	struct recording *recording = context;
	recording->flush_was_late = !in_time;
	recording->flushed_ns = recording->flushing_ns;
	if (recording->flushing & FOR_REFRESH)
		get_stats(recording, FOR_REFRESH);
	unsigned to_read = recording->flushing & (FOR_START | FOR_SYNC | FOR_PERIOD | FOR_PAUSE);
	if (recording->flushing & FOR_STOP) {
		disable(recording);
	} else if (to_read) {
		recording->flushed |= to_read;
		recording->wants_read = true;
	}
	recording->flushing = 0;
	advance(recording);
}

// Until the start, the service's answers matter more than the memory.
static void on_queue_full(void *context, bool is_full)
{
	struct recording *recording = context;
	recording->is_held = is_full && (recording->has_started || recording->is_stopping);
	consumer_port_hold(recording->port, recording->is_held);
	advance(recording);
}

static void on_packet(void *context, struct span packet)
{
	struct recording *recording = context;
	if (recording->is_done)
		return;
	if (!recording->has_started)
		account_add(&recording->early, packet);
	if (!recording->options.queue)
		return;
	recording->read_bytes += packet.size;
	sink_write(&recording->options.queue->sink, packet);
	if (recording->is_stopping)
		restart_silence_timer(recording);
}

// Chooses the time until the next read, so that it finds the buffers an eighth full at the last
// rate. The time at most doubles from one read to the next.
static void set_pace(struct recording *recording)
{
	uint64_t now_ms = uv_now(recording->loop);
	uint64_t elapsed_ms = now_ms - recording->read_ms;
	uint64_t target_bytes = recording->options.config->buffer_bytes / 8;
	uint64_t pace_ms = elapsed_ms * target_bytes / MAX(recording->read_bytes, 1);
	pace_ms = MIN(pace_ms, 2 * recording->pace_ms);
	pace_ms = MAX(pace_ms, MIN_PERIOD_MS);
	recording->pace_ms = MIN(pace_ms, recording->options.period_ms);
	recording->read_ms = now_ms;
	recording->read_bytes = 0;
	if (recording->options.is_streaming)
		timer_start(recording->tick_timer, recording->pace_ms);
}

static void pause_if_quiet(struct recording *recording)
{
	if (!(recording->reading_for & FOR_PERIOD))
		return;
	uint64_t data_count = recording->options.queue->data_count;
	recording->is_quiet = data_count == recording->data_count && !recording->flush_was_late;
	recording->data_count = data_count;
	recording->is_paused = recording->is_quiet && (recording->reading_for & FOR_PAUSE) &&
			       !recording->wants_read;
	if (recording->is_paused)
		timer_stop(recording->tick_timer);
}

static bool is_under_way(const struct recording *recording, unsigned purpose)
{
	return (recording->wanted | recording->flushing | recording->flushed) & purpose;
}

// Upstream's service puts its last statistics only into a file that it writes itself. They say
// whether a buffer was full.
static void write_last_stats(struct recording *recording)
{
	struct span stats = span_of(&recording->stats);
	if (!stats.size || wire_get_bytes(stats, TRACE_STATS_SOURCE).data)
		return;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	wire_span(&packet, TRACE_PACKET_TRACE_STATS, stats);
	on_packet(recording, span_of(&packet));
}

static void on_read(void *context, bool success)
{
	(void)success; // if the session was refused or displaced, on_ended has had the reason
	struct recording *recording = context;
	if (recording->is_last_read) {
		write_last_stats(recording);
		finish(recording);
		return;
	}

	if (recording->options.waits_for_data)
		pause_if_quiet(recording);
	else
		set_pace(recording);
	if (recording->reading_for & FOR_START)
		get_stats(recording, FOR_START);
	// Only the latest sync is reported.
	if ((recording->reading_for & FOR_SYNC) && !is_under_way(recording, FOR_SYNC))
		notify(recording, recording->handler.on_synced);
	notify(recording, recording->handler.on_read);
	recording->reading_for = 0;
	recording->is_reading = false;
	advance(recording);
}

static bool awaits_trigger(const struct recording *recording)
{
	return recording->options.config->trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_START_TRACING;
}

// For a session that not all sources have confirmed in time. Upstream's producer never confirms one
// whose setup has failed. Returns false if the wait goes on.
static bool explain_timeout(struct recording *recording, struct outcomes *outcomes)
{
	bool lacks_ftrace = trace_config_has_source(recording->options.config, FTRACE_SOURCE) &&
			    !account_has_heard_of_ftrace(&recording->early);
	if (lacks_ftrace && recording->options.has_own_producer && !recording->flush_was_late) {
		timer_start(recording->start_timer, RECORDING_START_TIMEOUT_S * UINT64_C(1000));
		notify(recording, recording->handler.on_slow_start);
		return false;
	}
	outcomes_add(outcomes, lacks_ftrace ? OUTCOME_SOURCE : OUTCOME_SETTING, OUTCOME_UNKNOWN,
		     lacks_ftrace ? FTRACE_SOURCE : "a data source",
		     "its start was not confirmed within %d s", RECORDING_START_TIMEOUT_S);
	return true;
}

static void report_start(struct recording *recording)
{
	account_add_stats(&recording->early, span_of(&recording->stats));
	AUTO(verdict_deinit) struct verdict verdict = account_judge_so_far(&recording->early);
	if (!recording->all_confirmed && !awaits_trigger(recording) &&
	    !explain_timeout(recording, &verdict.outcomes))
		return;

	recording->has_started = true;
	account_deinit(&recording->early);
	if (recording->handler.on_started && !recording->is_done)
		recording->handler.on_started(recording->handler.context, &verdict.outcomes);
	if (recording->options.queue && !recording->is_done)
		on_queue_full(recording, recording->options.queue->is_full);
}

static void on_stats(void *context, struct span stats)
{
	struct recording *recording = context;
	recording->stats.size = 0;
	buffer_append(&recording->stats, stats.data, stats.size);
	if (--recording->awaited_stats)
		return;
	bool is_for_start = recording->counting_for & FOR_START;
	recording->counting_for = 0;
	if (is_for_start && !recording->has_started && !is_under_way(recording, FOR_START) &&
	    !(recording->reading_for & FOR_START))
		report_start(recording);
	notify(recording, recording->handler.on_stats);
}

static bool is_periodic_flush_due(const struct recording *recording)
{
	uint32_t period_ms = recording->options.flush_period_ms;
	if (!period_ms || recording->flushing || recording->is_stopping)
		return false;
	return uv_now(recording->loop) - recording->flushed_ms >= period_ms;
}

static void on_tick(void *context)
{
	struct recording *recording = context;
	if (recording->has_ended || recording->is_done)
		return;
	if (!recording->options.is_streaming) {
		timer_start(recording->tick_timer, recording->options.period_ms);
		get_stats(recording, 0);
		return;
	}
	if (recording->options.waits_for_data) {
		timer_start(recording->tick_timer, recording->options.flush_period_ms);
		if (!recording->flushing && !recording->is_stopping)
			want_flush(recording, FOR_PERIOD | (recording->is_quiet ? FOR_PAUSE : 0));
		return;
	}
	timer_start(recording->tick_timer, recording->pace_ms);
	if (is_periodic_flush_due(recording)) {
		want_flush(recording, FOR_PERIOD);
	} else if (!recording->is_reading) {
		recording->wants_read = true;
		advance(recording);
	}
}

static void on_more_data(void *context)
{
	struct recording *recording = context;
	if (!recording->options.waits_for_data)
		return;
	recording->wants_read = true;
	if (recording->is_paused) {
		recording->is_paused = recording->is_quiet = false;
		on_tick(recording);
	}
	advance(recording);
}

// The flush and the read bring the packets in which the sources report on their setup.
static void look_at_start(void *context)
{
	struct recording *recording = context;
	timer_stop(recording->start_timer);
	if (!recording->has_started && !recording->is_stopping)
		want_flush(recording, FOR_START);
}

static void on_all_confirmed(void *context)
{
	struct recording *recording = context;
	recording->all_confirmed = true;
	look_at_start(recording);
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
	if (error && (recording->has_started || recording->all_confirmed))
		set_error(recording, "the service ended the session", error);
	else if (error)
		set_error(recording, "the service refused the session", error);
	recording->is_stopping = true;
	recording->has_ended = true;
	recording->stats.size = 0;
	if (!error && recording->has_started && recording->options.queue) {
		recording->awaited_stats++;
		consumer_port_get_stats(recording->port);
	}
	advance(recording);
}

static void on_bound(void *context)
{
	struct recording *recording = context;
	const struct trace_config *config = recording->options.config;
	recording->is_bound = true;
	recording->read_ms = recording->flushed_ms = uv_now(recording->loop);
	consumer_port_enable(recording->port, span_of(&config->bytes), -1);
	// The sources of a session that awaits its trigger may not start for a long time.
	timer_start(recording->start_timer,
		    awaits_trigger(recording) ? 0 : RECORDING_START_TIMEOUT_S * UINT64_C(1000));
	if (recording->options.period_ms)
		timer_start(recording->tick_timer, recording->options.period_ms);
	recording->wants_read = recording->options.waits_for_data; // which asks to be told of more
	advance(recording);
}

static void on_closed(void *context, const char *reason)
{
	set_error(context, "lost the service", reason);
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
		.start_timer = loop_timer_create(loop, look_at_start, recording),
		.silence_timer = loop_timer_create(loop, on_silence, recording),
		.done_timer = loop_timer_create(loop, on_done_timer, recording),
		.pace_ms = MIN_PERIOD_MS,
	};
	const struct consumer_handler port_handler = {
		.on_bound = on_bound,
		.on_closed = on_closed,
		.on_started = on_all_confirmed,
		.on_clone_trigger = on_clone_trigger,
		.on_ended = on_ended,
		.on_flushed = on_flushed,
		.on_packet = on_packet,
		.on_read = on_read,
		.on_more_data = on_more_data,
		.on_stats = on_stats,
		.context = recording,
	};
	restart_silence_timer(recording);
	int result = consumer_port_create(&recording->port, loop, fd, &port_handler, err);
	if (result < 0) {
		recording_destroy(recording);
		return result;
	}
	if (options->queue) {
		options->queue->on_full = on_queue_full;
		options->queue->filler = recording;
	}
	*out = recording;
	return 0;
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
	if (recording->options.queue && !recording->is_done)
		recording->options.queue->on_full = NULL;
	account_deinit(&recording->early);
	buffer_deinit(&recording->stats);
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

void recording_change_triggers(struct recording *recording, const struct trace_config *config)
{
	bool differs =
		!span_equal(span_of(&config->bytes), span_of(&recording->options.config->bytes));
	recording->options.config = config;
	if (differs && recording->is_bound && !recording->is_stopping && !recording->is_done)
		consumer_port_change_triggers(recording->port, span_of(&config->bytes));
}

void recording_refresh(struct recording *recording)
{
	if (!recording->is_stopping)
		want_flush(recording, FOR_REFRESH);
}

bool recording_is_refreshing(const struct recording *recording)
{
	return !recording->is_stopping &&
	       (is_under_way(recording, FOR_REFRESH) || (recording->counting_for & FOR_REFRESH));
}

bool recording_is_held(const struct recording *recording)
{
	return recording->is_held;
}

struct span recording_stats(const struct recording *recording)
{
	return span_of(&recording->stats);
}

uint64_t recording_complete_until(const struct recording *recording)
{
	return recording->reading_ns;
}
