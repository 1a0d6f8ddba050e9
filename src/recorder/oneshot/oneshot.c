#include "recorder/oneshot/oneshot.h"

#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/units.h"
#include "output/output.h"
#include "recorder/config_builder.h"
#include "recorder/oneshot/summary.h"
#include "recorder/recording.h"

enum {
	READ_PERIOD_MS = 250,
	FLUSH_PERIOD_MS = 1000,
};

struct oneshot {
	uv_loop_t *loop;
	struct oneshot_options options;
	struct output output;
	struct recording *recording;
	struct timer *end_timer;
	uint64_t start_ms, end_ms; // on the loop's clock; 0 before the start and the stop
	struct failure error;	   // empty while all is well
	bool failed_to_start;	   // so the trace is of no use, and is not kept
};

void oneshot_stop(struct oneshot *oneshot, const char *error)
{
	if (error && !*oneshot->error.message)
		failure_set(&oneshot->error, 0, "%s", error);
	if (!oneshot->end_ms)
		oneshot->end_ms = uv_now(oneshot->loop);
	recording_stop(oneshot->recording);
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

// The producer reports failures as text, so they are told apart by their wording.
static bool is_about_filter_probe_or_counter(const char *failure)
{
	return strstr(failure, " if (") || text_after(failure, "probe ") ||
	       text_after(failure, "counter ");
}

// A problem in the sources' setup that makes the recording pointless, or NULL.
static const char *find_fatal_problem(const struct oneshot *oneshot)
{
	const struct trace_statistics *statistics = recording_statistics(oneshot->recording);
	if (oneshot->options.is_strict) {
		FOR_EACH(failure, statistics->failures.items, statistics->failures.count)
			if (is_about_filter_probe_or_counter(*failure))
				return *failure;
	}
	return statistics->refusals.count ? statistics->refusals.items[0] : NULL;
}

// Runs the command. Without one, it tells the user that the recording is on.
static int start_workload(const struct oneshot *oneshot, struct failure *err)
{
	const struct oneshot_options *options = &oneshot->options;
	const char *problem = find_fatal_problem(oneshot);
	if (problem)
		return refuse(err, "cannot record %s", problem);
	if (options->workload->pid)
		return workload_release(options->workload, err);
	bool ends_by_itself = options->duration_ms || options->config->message->duration_ms;
	log_info("recording%s", ends_by_itself ? "" : "; Ctrl-C ends it");
	return 0;
}

static void on_started(void *context)
{
	struct oneshot *oneshot = context;
	if (oneshot->end_ms) // the user has already stopped the recording
		return;
	oneshot->start_ms = uv_now(oneshot->loop);
	struct failure err;
	if (start_workload(oneshot, &err) < 0) {
		oneshot->failed_to_start = true;
		oneshot_stop(oneshot, err.message);
	} else if (oneshot->options.duration_ms) {
		timer_start(oneshot->end_timer, oneshot->options.duration_ms);
	}
}

static void on_progress(void *context)
{
	struct oneshot *oneshot = context;
	struct file_sink *file = &oneshot->output.chain.file;
	// The compressor needs whole batches to do well, so only the last stage is flushed.
	if (file_sink_flush(file) < 0 || file->is_at_max)
		oneshot_stop(oneshot, NULL); // oneshot_finish reports the reason
	if (oneshot->start_ms && !oneshot->end_ms)
		summary_show_progress(recording_statistics(oneshot->recording),
				      uv_now(oneshot->loop) - oneshot->start_ms, file->size,
				      oneshot->options.is_streaming);
}

static void on_done(void *context, const char *error)
{
	struct oneshot *oneshot = context;
	oneshot_stop(oneshot, error);
	uv_stop(oneshot->loop);
}

static void destroy(struct oneshot *oneshot)
{
	recording_destroy(oneshot->recording);
	loop_timer_destroy(oneshot->end_timer);
	output_deinit(&oneshot->output);
	free(oneshot);
}

// Takes the socket.
static int open_and_start(struct oneshot *oneshot, int fd, struct failure *err)
{
	AUTO_CLOSE int socket_fd = fd;
	const struct oneshot_options *options = &oneshot->options;
	int result = output_open_trace(&oneshot->output, options->path, options->compress, err);
	if (result < 0)
		return result;
	oneshot->output.chain.file.max_size = options->max_file_bytes;

	const struct recording_options recording = {
		.config = options->config,
		.sink = oneshot->output.chain.sink,
		.is_streaming = options->is_streaming,
		.period_ms = READ_PERIOD_MS,
		.flush_period_ms = FLUSH_PERIOD_MS,
	};
	const struct recording_handler handler = {
		.on_started = on_started,
		.on_progress = on_progress,
		.on_done = on_done,
		.context = oneshot,
	};
	return recording_create(&oneshot->recording, oneshot->loop, take_fd(&socket_fd), &recording,
				&handler, err);
}

int oneshot_create(struct oneshot **out, uv_loop_t *loop, int fd,
		   const struct oneshot_options *options, struct failure *err)
{
	struct oneshot *oneshot = xmalloc(sizeof(*oneshot));
	*oneshot = (struct oneshot){
		.loop = loop,
		.options = *options,
		.end_timer = loop_timer_create(loop, on_time_over, oneshot),
	};
	int result = open_and_start(oneshot, fd, err);
	if (result < 0) {
		destroy(oneshot);
		return result;
	}
	*out = oneshot;
	return 0;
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

static void report_trace(const struct oneshot *oneshot, const char *name)
{
	const struct trace_statistics *statistics = recording_statistics(oneshot->recording);
	const struct file_sink *file = &oneshot->output.chain.file;
	if (!statistics->events && !statistics->track_events &&
	    trace_config_has_source(oneshot->options.config, FTRACE_SOURCE))
		log_warning("the trace has no kernel event: none that was asked for occurred, or "
			    "passed the filters");
	if (file->is_at_max)
		log_warning("stopped at max_file_size_bytes, and left out what came after");
	bool has_losses = summary_log_losses(statistics, oneshot->options.is_streaming) ||
			  file->is_at_max || *oneshot->error.message;

	AUTO(buffer_deinit) struct buffer events = { 0 };
	if (file->lost_bytes) // the statistics include packets that did not reach the file
		buffer_printf(&events, "up to ");
	buffer_printf(&events, "%s kernel events", units_count(statistics->events).text);
	if (statistics->track_events)
		buffer_printf(&events, ", %s timeline events",
			      units_count(statistics->track_events).text);
	uint64_t elapsed_ms = oneshot->start_ms ? oneshot->end_ms - oneshot->start_ms : 0;
	log_info("recorded %s and %s other packets in %s%s", buffer_text(&events),
		 units_count(statistics->other_packets).text, units_time(elapsed_ms).text,
		 has_losses ? "" : "; nothing was lost");
	log_info("wrote %s to %s; open it at https://ui.perfetto.dev", units_bytes(file->size).text,
		 name);
}

static bool has_data(const struct oneshot *oneshot)
{
	const struct trace_statistics *statistics = recording_statistics(oneshot->recording);
	if (!oneshot->output.chain.file.size)
		return false;
	return statistics->events || statistics->track_events || statistics->other_packets;
}

// A trace with any data is kept, even after an error.
static void commit_and_report(struct oneshot *oneshot, const char *name)
{
	summary_log_problems(recording_statistics(oneshot->recording));
	report_workload(oneshot->options.workload);
	if (has_data(oneshot)) {
		if (output_commit(&oneshot->output, &oneshot->error) == 0)
			report_trace(oneshot, name);
	} else if (!*oneshot->error.message) {
		const char *why = "no data source wrote anything";
		if (oneshot->options.config->trigger_mode)
			why = "no trigger came";
		failure_set(&oneshot->error, 0, "nothing was recorded, so %s is not written: %s",
			    name, why);
	}
}

bool oneshot_finish(struct oneshot *oneshot)
{
	summary_clear_progress();
	const char *name =
		text_equal(oneshot->options.path, "-") ? "standard output" : oneshot->options.path;
	int result = output_chain_flush(&oneshot->output.chain);
	if (result < 0)
		failure_set(&oneshot->error, -result, "cannot write all of the trace to %s", name);
	if (!oneshot->failed_to_start)
		commit_and_report(oneshot, name);

	bool has_failed = *oneshot->error.message;
	if (has_failed)
		log_error("%s", oneshot->error.message);
	destroy(oneshot);
	return !has_failed;
}
