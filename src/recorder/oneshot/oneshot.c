#include "recorder/oneshot/oneshot.h"

#include <stdio.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/units.h"
#include "output/output.h"
#include "output/trace_writing.h"
#include "recorder/flight_config.h"
#include "recorder/oneshot/summary.h"
#include "recorder/recording.h"
#include "recorder/snapshot.h"
#include "recorder/snapshot_cause.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	READ_PERIOD_MS = 250,
	FLUSH_PERIOD_MS = 1000,
	LIVE_PERIOD_MS = 50,
	PROGRESS_PERIOD_MS = 1000,
	LATE_WRITER_MS = 5, // an event gets its timestamp a moment before it can be read
	MAX_CAUSES = 16,
};

struct oneshot {
	uv_loop_t *loop;
	struct oneshot_options options;
	struct trace_writing writing;
	struct recording *recording;
	struct timer *end_timer;
	struct timer *progress_timer; // keeps the line's time going while nothing is read
	uint64_t progress_ms;	      // when the line was last shown
	bool is_flight_recorder;
	struct snapshot *snapshot;
	struct snapshot_cause *causes;
	size_t cause_count;
	uint64_t end_ns;	   // on the boot clock
	uint64_t start_ms, end_ms; // on the loop's clock; 0 before the start and the stop
	struct outcomes told;	   // those that the user has been warned of
	struct failure error;	   // empty while all is well
	bool failed_to_start;	   // so the trace is of no use, and is not kept
};

void oneshot_stop(struct oneshot *oneshot, const char *error)
{
	if (error && !*oneshot->error.message)
		failure_set(&oneshot->error, 0, "%s", error);
	if (!oneshot->end_ms) {
		oneshot->end_ms = uv_now(oneshot->loop);
		oneshot->end_ns = clock_boot_ns();
	}
	recording_stop(oneshot->recording);
}

void oneshot_interrupt(struct oneshot *oneshot)
{
	oneshot_stop(oneshot, NULL);
	trace_writing_hurry(&oneshot->writing);
}

bool oneshot_is_abandoned(const struct oneshot *oneshot)
{
	return oneshot->writing.is_abandoned;
}

static void on_time_over(void *context)
{
	oneshot_stop(context, NULL);
}

void oneshot_poll_workload(struct oneshot *oneshot)
{
	if (workload_poll(oneshot->options.workload))
		oneshot_stop(oneshot, NULL);
}

// Fails for an outcome that makes the recording pointless.
static int check_outcomes(const struct oneshot *oneshot, const struct outcomes *outcomes,
			  struct failure *err)
{
	unsigned kinds = oneshot->options.required_kinds | 1U << OUTCOME_SOURCE;
	FOR_EACH(outcome, outcomes->items, outcomes->count) {
		if ((kinds & 1U << outcome->kind) &&
		    (outcome->result == OUTCOME_FAILED || outcome->result == OUTCOME_UNKNOWN ||
		     (outcome->result == OUTCOME_ABSENT && outcome->kind == OUTCOME_TRIGGER))) {
			AUTO_FREE char *what = outcome_describe(outcome);
			return refuse(err, "cannot record %s", what);
		}
	}
	return 0;
}

// Runs the command. Without one, it tells the user that the recording is on.
static int start_workload(const struct oneshot *oneshot, struct failure *err)
{
	const struct oneshot_options *options = &oneshot->options;
	if (options->workload->pid)
		return workload_release(options->workload, err);
	bool ends_by_itself = options->duration_ms || options->config->message->duration_ms;
	log_info("recording%s%s", oneshot->is_flight_recorder ? " until a trigger fires" : "",
		 ends_by_itself ? "" : "; Ctrl-C ends it");
	return 0;
}

static void on_started(void *context, const struct outcomes *outcomes)
{
	struct oneshot *oneshot = context;
	if (oneshot->end_ms) // the user has already stopped the recording
		return;
	oneshot->start_ms = uv_now(oneshot->loop);

	struct failure err;
	int result = check_outcomes(oneshot, outcomes, &err);
	if (result == 0) {
		summary_log_outcomes(outcomes, &oneshot->told);
		result = start_workload(oneshot, &err);
	}
	if (result < 0) {
		oneshot->failed_to_start = true;
		oneshot_stop(oneshot, err.message);
	} else if (oneshot->options.duration_ms) {
		timer_start(oneshot->end_timer, oneshot->options.duration_ms);
	}
}

static void on_slow_start(void *context)
{
	(void)context;
	log_info("still setting up; Ctrl-C ends it");
}

static struct summary_figures figures_of(const struct oneshot *oneshot)
{
	uint64_t end_ms = oneshot->end_ms ? oneshot->end_ms : uv_now(oneshot->loop);
	return (struct summary_figures){ &oneshot->writing.positions.account,
					 oneshot->start_ms ? end_ms - oneshot->start_ms : 0,
					 oneshot->options.output->chain.size };
}

// Updates the line of progress. It also stops the recording once the file takes no more.
static void show_progress(void *context)
{
	struct oneshot *oneshot = context;
	const struct output_chain *chain = &oneshot->options.output->chain;
	if (chain->error || chain->is_at_max)
		oneshot_stop(oneshot, NULL); // oneshot_finish reports the reason
	if (!oneshot->start_ms || oneshot->end_ms || oneshot->options.is_live ||
	    !summary_has_progress())
		return;
	// An update that follows another too soon is put off, and not dropped.
	bool is_too_soon = uv_now(oneshot->loop) - oneshot->progress_ms < READ_PERIOD_MS / 2;
	if (oneshot->options.is_streaming)
		timer_start(oneshot->progress_timer,
			    is_too_soon ? READ_PERIOD_MS / 2 : PROGRESS_PERIOD_MS);
	if (is_too_soon)
		return;
	oneshot->progress_ms = uv_now(oneshot->loop);
	struct summary_figures figures = figures_of(oneshot);
	summary_show_progress(&figures, oneshot->options.is_streaming
						? NO_BYTES
						: recording_stats(oneshot->recording));
}

static void on_read(void *context)
{
	struct oneshot *oneshot = context;
	uint64_t complete_until = recording_complete_until(oneshot->recording);
	if (oneshot->options.is_live && complete_until) {
		AUTO(buffer_deinit) struct buffer packet = { 0 };
		wire_uint(&packet, TRACE_PACKET_COMPLETE_UNTIL,
			  complete_until - LATE_WRITER_MS * NS_PER_MS);
		sink_send(&oneshot->writing.queue.sink, &packet);
	}
	// A write costs two wake-ups, so mere statistics wait for the next batch.
	if (oneshot->writing.queue.has_data)
		output_queue_flush(&oneshot->writing.queue);
	worker_post(oneshot->writing.queue.worker, NULL, show_progress, oneshot);
}

static void on_trigger(void *context, struct span hit)
{
	struct oneshot *oneshot = context;
	if (oneshot->cause_count == MAX_CAUSES)
		return;
	struct snapshot_cause *cause = APPEND(oneshot->causes, oneshot->cause_count);
	*cause = snapshot_cause_of_hit(hit, 0);
	AUTO_FREE char *what = snapshot_cause_describe(cause);
	summary_clear_progress();
	log_info("stopped by %s", what);
	oneshot_stop(oneshot, NULL);
}

// The queue has all of the recording or of its snapshot. This adds the triggers, and ends the file.
static void on_written(void *context, const char *error)
{
	struct oneshot *oneshot = context;
	oneshot_stop(oneshot, error);
	AUTO(buffer_deinit) struct buffer trace = { 0 };
	snapshot_causes_write(oneshot->causes, oneshot->cause_count, &trace);
	FOR_EACH_FIELD(packet, span_of(&trace))
		sink_write(&oneshot->writing.queue.sink, packet->bytes);
	snapshot_destroy(TAKE_PTR(oneshot->snapshot));
	trace_writing_finish(&oneshot->writing);
}

static void on_cloned(void *context, const char *error)
{
	struct oneshot *oneshot = context;
	if (error) {
		on_written(oneshot, error);
		return;
	}
	oneshot->writing.snapshot_time = snapshot_time(oneshot->snapshot);
	snapshot_read(oneshot->snapshot, &oneshot->writing.queue, 0, on_written, oneshot);
}

// The service keeps the buffers of a session that has stopped.
static int clone_session(struct oneshot *oneshot, struct failure *err)
{
	const struct oneshot_options *options = &oneshot->options;
	uint64_t end_ns = oneshot->cause_count ? oneshot->causes->time_ns : oneshot->end_ns;
	uint64_t since_end_ms = (clock_boot_ns() - end_ns) / NS_PER_MS + 1;
	AUTO(buffer_deinit) struct buffer request = { 0 };
	flight_config_write_clone_request(
		options->config, options->keep_ms ? options->keep_ms + since_end_ms : 0, &request);
	if (!oneshot->cause_count)
		log_info("no trigger has fired, so the trace ends with the recording");
	return snapshot_create(&oneshot->snapshot, oneshot->loop,
			       take_fd(&oneshot->options.clone_fd), span_of(&request), on_cloned,
			       oneshot, err);
}

static void on_done(void *context, const char *error)
{
	struct oneshot *oneshot = context;
	struct failure err;
	oneshot_stop(oneshot, error);
	if (!oneshot->is_flight_recorder || oneshot->failed_to_start || !oneshot->start_ms)
		on_written(oneshot, NULL);
	else if (clone_session(oneshot, &err) < 0)
		on_written(oneshot, err.message);
}

static void destroy(struct oneshot *oneshot)
{
	recording_destroy(oneshot->recording);
	loop_timer_destroy(oneshot->end_timer);
	loop_timer_destroy(oneshot->progress_timer);
	trace_writing_deinit(&oneshot->writing);
	outcomes_deinit(&oneshot->told);
	close_fd(&oneshot->options.clone_fd);
	FOR_EACH(cause, oneshot->causes, oneshot->cause_count)
		snapshot_cause_deinit(cause);
	free(oneshot->causes);
	free(oneshot);
}

static uint32_t period_ms_of(const struct oneshot *oneshot)
{
	if (oneshot->options.is_streaming)
		return oneshot->options.is_live ? LIVE_PERIOD_MS : READ_PERIOD_MS;
	// Then the statistics are fetched only for the line of progress.
	return !oneshot->is_flight_recorder && summary_has_progress() ? PROGRESS_PERIOD_MS : 0;
}

int oneshot_create(struct oneshot **out, uv_loop_t *loop, int fd,
		   const struct oneshot_options *options, struct failure *err)
{
	struct oneshot *oneshot = xmalloc(sizeof(*oneshot));
	*oneshot = (struct oneshot){
		.loop = loop,
		.options = *options,
		.is_flight_recorder = options->clone_fd >= 0,
		.end_timer = loop_timer_create(loop, on_time_over, oneshot),
		.progress_timer = loop_timer_create(loop, show_progress, oneshot),
	};
	const struct file_identity identity = {
		.session = options->config->message->unique_session_name,
		.hides_system = trace_config_builtins(options->config)->disable_system_info,
	};
	trace_writing_init(&oneshot->writing, loop, options->output, options->max_file_bytes,
			   &identity);

	const struct recording_options recording = {
		.config = options->config,
		.queue = oneshot->is_flight_recorder ? NULL : &oneshot->writing.queue,
		.has_own_producer = options->has_own_producer,
		.is_streaming = options->is_streaming,
		.period_ms = period_ms_of(oneshot),
		.waits_for_data =
			options->has_helpers && options->is_streaming && !options->is_live,
		.flush_period_ms = options->is_live ? LIVE_PERIOD_MS / 2 : FLUSH_PERIOD_MS,
	};
	const struct recording_handler handler = {
		.on_started = on_started,
		.on_slow_start = on_slow_start,
		.on_read = on_read,
		.on_stats = oneshot->is_flight_recorder ? NULL : show_progress,
		.on_clone_trigger = on_trigger,
		.on_done = on_done,
		.context = oneshot,
	};
	int result = recording_create(&oneshot->recording, loop, fd, &recording, &handler, err);
	if (result < 0)
		destroy(oneshot);
	else
		*out = oneshot;
	return result;
}

static void report_workload(struct workload *workload)
{
	bool has_run = workload->pid && workload->fd < 0;
	if (!has_run)
		return;
	if (!workload_poll(workload))
		log_info("%s is left running, as pid %d", workload->name, (int)workload->pid);
	else if (WIFSIGNALED(workload->status))
		log_warning("%s was ended by signal %d", workload->name,
			    WTERMSIG(workload->status));
	else if (WEXITSTATUS(workload->status))
		log_warning("%s exited with status %d", workload->name,
			    WEXITSTATUS(workload->status));
}

static void report_trace(const struct oneshot *oneshot, const struct verdict *verdict)
{
	const struct output *output = oneshot->options.output;
	struct summary_figures figures = figures_of(oneshot);
	if (!account_events(figures.account) &&
	    trace_config_has_source(oneshot->options.config, FTRACE_SOURCE) &&
	    verdict_kind(verdict) != VERDICT_LOST)
		log_warning("the trace has no kernel event: none that was asked for occurred, or "
			    "passed the filters");
	if (output->chain.is_at_max)
		log_warning("stopped at max_file_size_bytes, and left out what came after");
	summary_log(&figures, verdict, output_name(output));
	if (!oneshot->options.prints_json)
		return;

	AUTO(buffer_deinit) struct buffer json = { 0 };
	summary_append_json(&figures, verdict, output->path, &json);
	fwrite(json.data, 1, json.size, output->folder_fd < 0 ? stderr : stdout);
}

static bool has_data(const struct oneshot *oneshot)
{
	const struct account *account = &oneshot->writing.positions.account;
	return account_events(account) || account->other_packets;
}

// A trace with any data is kept, even after an error.
static void commit_and_report(struct oneshot *oneshot)
{
	struct output *output = oneshot->options.output;
	struct verdict *verdict = &oneshot->writing.verdict;
	summary_log_outcomes(&verdict->outcomes, &oneshot->told);
	outcomes_add_all(&verdict->outcomes, &oneshot->told); // no packet reports a timeout
	report_workload(oneshot->options.workload);
	if (oneshot->options.is_live)
		return;
	if (output->chain.size && has_data(oneshot)) {
		if (output_commit(output, &oneshot->error) == 0)
			report_trace(oneshot, verdict);
	} else if (!*oneshot->error.message) {
		const char *why = "no data source wrote anything";
		if (oneshot->options.config->trigger_mode && !oneshot->is_flight_recorder)
			why = "no trigger came";
		failure_set(&oneshot->error, 0, "nothing was recorded, so %s is not written: %s",
			    output_name(output), why);
	}
}

bool oneshot_finish(struct oneshot *oneshot)
{
	summary_clear_progress();
	const struct output *output = oneshot->options.output;
	if (output->chain.error && !(oneshot->options.is_live && output->chain.error == -EPIPE))
		failure_set(&oneshot->error, -output->chain.error,
			    "cannot write all of the trace to %s", output_name(output));
	if (!oneshot->failed_to_start)
		commit_and_report(oneshot);

	bool has_failed = *oneshot->error.message;
	if (has_failed)
		log_error("%s", oneshot->error.message);
	destroy(oneshot);
	return !has_failed;
}
