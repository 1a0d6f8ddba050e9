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
	uint64_t start_ms, end_ms; // 0 until then
	struct failure error;
	bool is_worthless; // it failed before there was anything to record
};

void oneshot_stop(struct oneshot *oneshot, const char *reason)
{
	if (reason && !*oneshot->error.message)
		failure_set(&oneshot->error, 0, "%s", reason);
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

static const char *find_fatal_problem(const struct oneshot *oneshot)
{
	const struct trace_statistics *statistics = recording_statistics(oneshot->recording);
	FOR_EACH(failure, statistics->failures.items, statistics->failures.count)
		if (oneshot->options.is_strict &&
		    (strstr(*failure, " if (") || text_after(*failure, "probe ") ||
		     text_after(*failure, "counter ")))
			return *failure;
	return statistics->refusals.count ? statistics->refusals.items[0] : NULL;
}

static void on_started(void *context)
{
	struct oneshot *oneshot = context;
	struct workload *workload = oneshot->options.workload;
	if (oneshot->end_ms)
		return;
	oneshot->start_ms = uv_now(oneshot->loop);
	struct failure err;
	const char *problem = find_fatal_problem(oneshot);
	if (problem)
		failure_set(&err, 0, "cannot record %s", problem);
	else if (!workload->pid)
		log_info("recording%s",
			 oneshot->options.duration_ms ||
					 oneshot->options.config->message->duration_ms
				 ? ""
				 : "; Ctrl-C ends it");
	if (problem || (workload->pid && workload_release(workload, &err) < 0)) {
		oneshot->is_worthless = true;
		oneshot_stop(oneshot, err.message);
	} else if (oneshot->options.duration_ms) {
		timer_start(oneshot->end_timer, oneshot->options.duration_ms);
	}
}

static void on_progress(void *context)
{
	struct oneshot *oneshot = context;
	// A compressor needs whole batches to do well, so only what it has passed on is flushed.
	if (file_sink_flush(&oneshot->output.chain.file) < 0 ||
	    oneshot->output.chain.file.is_at_max)
		oneshot_stop(oneshot, NULL);
	if (oneshot->start_ms && !oneshot->end_ms)
		summary_show_progress(recording_statistics(oneshot->recording),
				      uv_now(oneshot->loop) - oneshot->start_ms,
				      oneshot->output.chain.file.size,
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

int oneshot_create(struct oneshot **out, uv_loop_t *loop, int fd,
		   const struct oneshot_options *options, struct failure *err)
{
	AUTO_CLOSE int socket_fd = fd;
	struct oneshot *oneshot = xmalloc(sizeof(*oneshot));
	*oneshot = (struct oneshot){ .loop = loop,
				     .options = *options,
				     .end_timer = loop_timer_create(loop, on_time_over, oneshot) };
	int result = output_open_trace(&oneshot->output, options->path, options->compress, err);
	oneshot->output.chain.file.max_size = options->max_file_bytes;

	const struct recording_options recording = { .config = options->config,
						     .sink = oneshot->output.chain.sink,
						     .is_streaming = options->is_streaming,
						     .period_ms = READ_PERIOD_MS,
						     .flush_period_ms = FLUSH_PERIOD_MS };
	const struct recording_handler handler = { .on_started = on_started,
						   .on_progress = on_progress,
						   .on_done = on_done,
						   .context = oneshot };
	if (result == 0)
		result = recording_create(&oneshot->recording, loop, take_fd(&socket_fd),
					  &recording, &handler, err);
	if (result < 0)
		destroy(oneshot);
	else
		*out = oneshot;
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

static void tell_of_trace(const struct oneshot *oneshot, const char *name)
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
	AUTO_FREE char *timeline = statistics->track_events
					   ? xasprintf(", %s timeline events",
						       units_count(statistics->track_events).text)
					   : xstrdup("");
	log_info("recorded %s%s kernel events%s and %s other packets in %s%s",
		 file->lost_bytes ? "up to " : "", units_count(statistics->events).text, timeline,
		 units_count(statistics->other_packets).text,
		 units_time(oneshot->start_ms ? oneshot->end_ms - oneshot->start_ms : 0).text,
		 has_losses ? "" : "; nothing was lost");
	log_info("wrote %s to %s; open it at https://ui.perfetto.dev", units_bytes(file->size).text,
		 name);
}

bool oneshot_finish(struct oneshot *oneshot)
{
	summary_clear_progress();
	const struct trace_statistics *statistics = recording_statistics(oneshot->recording);
	const char *name =
		text_equal(oneshot->options.path, "-") ? "standard output" : oneshot->options.path;
	if (output_chain_flush(&oneshot->output.chain) < 0)
		failure_set(&oneshot->error, -oneshot->output.chain.file.error,
			    "cannot write all of the trace to %s", name);

	bool has_data =
		oneshot->output.chain.file.size &&
		(statistics->events || statistics->track_events || statistics->other_packets);
	if (!oneshot->is_worthless) {
		summary_log_problems(statistics);
		tell_of_workload(oneshot->options.workload);
		if (has_data && output_commit(&oneshot->output, &oneshot->error) == 0)
			tell_of_trace(oneshot, name);
		else if (!*oneshot->error.message)
			failure_set(&oneshot->error, 0,
				    "nothing was recorded, so %s is not written: %s", name,
				    oneshot->options.config->trigger_mode
					    ? "no trigger came"
					    : "no data source wrote anything");
	}
	bool is_well = !*oneshot->error.message;
	if (!is_well)
		log_error("%s", oneshot->error.message);
	destroy(oneshot);
	return is_well;
}
