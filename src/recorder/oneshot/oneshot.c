#include "recorder/oneshot/oneshot.h"

#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/units.h"
#include "output/output.h"
#include "output/trace_output.h"
#include "recorder/config_builder.h"
#include "recorder/oneshot/summary.h"
#include "recorder/recording.h"

enum {
	READ_PERIOD_MS = 250,
	FLUSH_PERIOD_MS = 1000,
};

struct take {
	uv_loop_t *loop;
	struct take_options options;
	struct output output;
	struct trace_output trace;
	struct recording *recording;
	struct timer *end_timer;
	uint64_t start_ms, end_ms; // 0 until then
	struct failure error;
	bool is_worthless; // it failed before there was anything to record
};

void take_stop(struct take *take, const char *reason)
{
	if (reason && !*take->error.message)
		failure_set(&take->error, 0, "%s", reason);
	if (!take->end_ms)
		take->end_ms = uv_now(take->loop);
	recording_stop(take->recording);
}

static void on_time_over(void *context)
{
	take_stop(context, NULL);
}

void take_notice_child(struct take *take)
{
	if (workload_poll(take->options.workload))
		take_stop(take, NULL);
}

static const char *find_fatal_problem(const struct take *take)
{
	const struct tally *tally = recording_tally(take->recording);
	FOR_EACH(failure, tally->failures.items, tally->failures.count)
		if (take->options.is_strict &&
		    (strstr(*failure, " if (") || text_after(*failure, "probe ") ||
		     text_after(*failure, "counter ")))
			return *failure;
	return tally->refusals.count ? tally->refusals.items[0] : NULL;
}

static void on_started(void *context)
{
	struct take *take = context;
	struct workload *workload = take->options.workload;
	if (take->end_ms)
		return;
	take->start_ms = uv_now(take->loop);
	struct failure err;
	const char *problem = find_fatal_problem(take);
	if (problem)
		failure_set(&err, 0, "cannot record %s", problem);
	else if (!workload->pid)
		log_info("recording%s",
			 take->options.duration_ms || take->options.config->message->duration_ms
				 ? ""
				 : "; Ctrl-C ends it");
	if (problem || (workload->pid && workload_release(workload, &err) < 0)) {
		take->is_worthless = true;
		take_stop(take, err.message);
	} else if (take->options.duration_ms) {
		timer_start(take->end_timer, take->options.duration_ms);
	}
}

static void on_progress(void *context)
{
	struct take *take = context;
	// A compressor needs whole batches to do well, so only what it has passed on is flushed.
	if (file_sink_flush(&take->trace.file) < 0 || take->trace.file.is_at_max)
		take_stop(take, NULL);
	if (take->start_ms && !take->end_ms)
		progress_show(recording_tally(take->recording), uv_now(take->loop) - take->start_ms,
			      take->trace.file.size, take->options.streams);
}

static void on_done(void *context, const char *error)
{
	struct take *take = context;
	take_stop(take, error);
	uv_stop(take->loop);
}

static void destroy(struct take *take)
{
	recording_destroy(take->recording);
	loop_timer_destroy(take->end_timer);
	trace_output_deinit(&take->trace);
	output_deinit(&take->output);
	free(take);
}

int take_create(struct take **out, uv_loop_t *loop, int fd, const struct take_options *options,
		struct failure *err)
{
	AUTO_CLOSE int socket_fd = fd;
	struct take *take = xmalloc(sizeof(*take));
	*take = (struct take){ .loop = loop,
			       .options = *options,
			       .end_timer = loop_timer_create(loop, on_time_over, take) };
	int result = output_open(&take->output, options->path, err);
	trace_output_init(&take->trace, take->output.fd, options->compress);
	take->trace.file.max_size = options->max_file_bytes;

	const struct recording_options recording = { .config = options->config,
						     .sink = take->trace.sink,
						     .streams = options->streams,
						     .period_ms = READ_PERIOD_MS,
						     .flush_period_ms = FLUSH_PERIOD_MS };
	const struct recording_handler handler = { .on_started = on_started,
						   .on_progress = on_progress,
						   .on_done = on_done,
						   .context = take };
	if (result == 0)
		result = recording_create(&take->recording, loop, take_fd(&socket_fd), &recording,
					  &handler, err);
	if (result < 0)
		destroy(take);
	else
		*out = take;
	return result;
}

static void tell_of_workload(struct workload *workload)
{
	if (!workload->pid || workload->fd >= 0)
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

static void tell_of_trace(const struct take *take, const char *name)
{
	const struct tally *tally = recording_tally(take->recording);
	const struct file_sink *file = &take->trace.file;
	if (!tally->events && !tally->track_events &&
	    trace_config_has_source(take->options.config, FTRACE_SOURCE))
		log_warning("the trace has no kernel event: none that was asked for occurred, or "
			    "passed the filters");
	if (file->is_at_max)
		log_warning("stopped at max_file_size_bytes, and left out what came after");
	bool has_losses = summary_tell_losses(tally, take->options.streams) || file->is_at_max ||
			  *take->error.message;
	AUTO_FREE char *timeline =
		tally->track_events
			? xasprintf(", %s timeline events", units_count(tally->track_events).text)
			: xstrdup("");
	log_info("recorded %s%s kernel events%s and %s other packets in %s%s",
		 file->lost_bytes ? "up to " : "", units_count(tally->events).text, timeline,
		 units_count(tally->other_packets).text,
		 units_time(take->start_ms ? take->end_ms - take->start_ms : 0).text,
		 has_losses ? "" : "; nothing was lost");
	log_info("wrote %s to %s; open it at https://ui.perfetto.dev", units_bytes(file->size).text,
		 name);
}

bool take_finish(struct take *take)
{
	progress_clear();
	const struct tally *tally = recording_tally(take->recording);
	const char *name =
		text_equal(take->options.path, "-") ? "standard output" : take->options.path;
	if (trace_output_flush(&take->trace) < 0)
		failure_set(&take->error, -take->trace.file.error,
			    "cannot write all of the trace to %s", name);

	bool has_data = take->trace.file.size &&
			(tally->events || tally->track_events || tally->other_packets);
	if (!take->is_worthless) {
		summary_tell_problems(tally);
		tell_of_workload(take->options.workload);
		if (has_data && output_commit(&take->output, &take->error) == 0)
			tell_of_trace(take, name);
		else if (!*take->error.message)
			failure_set(&take->error, 0,
				    "nothing was recorded, so %s is not written: %s", name,
				    take->options.config->trigger_mode
					    ? "no trigger came"
					    : "no data source wrote anything");
	}
	bool is_well = !*take->error.message;
	if (!is_well)
		log_error("%s", take->error.message);
	destroy(take);
	return is_well;
}
