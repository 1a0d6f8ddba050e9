// traceferry under the names of Perfetto's clients: perfetto and trigger_perfetto.
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/scratch.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "cli/perfetto/config.h"
#include "cli/perfetto/query.h"
#include "daemon/daemon.h"
#include "daemon/readiness.h"
#include "recorder/plain_session.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define REQUEST(name) CLONE_SESSION_REQUEST_##name
#define HIT(name) OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_##name

enum {
	STATUS_NOT_DETACHED = 2,
	STATUS_SLOW_START = 2,
	START_TIMEOUT_MS = 30000,
};

// A session or a clone, with its file.
struct job {
	struct client_run *run;
	struct buffer message; // its TraceConfig or CloneSessionRequest
	struct output output;
	struct plain_session *session;
	struct job *next;
};

struct client_run {
	struct perfetto_options options;
	uv_loop_t loop;
	struct job main;
	struct job *snapshots; // one for each trigger that is yet to be saved, the oldest first
	unsigned snapshot_count;
	struct timer *start_timer; // for --background-wait
	bool has_placeholder;	   // an empty file of ours holds the output's name
	int status;
};

static void job_deinit(struct job *job)
{
	plain_session_destroy(TAKE_PTR(job->session));
	output_deinit(&job->output);
	buffer_deinit(&job->message);
}

// Tells whoever waits for the start. Only the first call counts.
static void notify(struct client_run *run, char status)
{
	if (run->options.notify_fd >= 0)
		fd_write_all(run->options.notify_fd, &status, 1);
	close_fd(&run->options.notify_fd);
	daemon_release_parent(status);
}

static void on_started(void *context)
{
	struct client_run *run = context;
	timer_stop(run->start_timer);
	notify(run, STATUS_DONE);
}

static void on_slow_start(void *context)
{
	(void)context;
	log_warning("not all data sources have started in %d s", START_TIMEOUT_MS / 1000);
	daemon_release_parent(STATUS_SLOW_START);
}

static void on_snapshot_done(void *context, enum plain_result result);

// Starts the next snapshot, or ends the loop when nothing is left to do. Snapshots are saved one at
// a time, so that a burst of triggers does not pass the service's limit on sessions.
static void advance(struct client_run *run)
{
	struct job *job = run->snapshots;
	if (!job && !run->main.session)
		uv_stop(&run->loop);
	if (!job || job->session)
		return;
	AUTO_FREE char *path = xasprintf("%s.%u", run->options.output_path, run->snapshot_count++);
	const struct plain_options options = { .clone_request = span_of(&job->message),
					       .output = &job->output,
					       .on_done = on_snapshot_done,
					       .context = job };
	struct failure err;
	if (output_open_trace(&job->output, path, NULL, &err) < 0 ||
	    plain_session_create(&job->session, &run->loop, &options, &err) < 0) {
		cli_fail(&err);
		on_snapshot_done(job, PLAIN_FAILED);
	}
}

static void on_snapshot_done(void *context, enum plain_result result)
{
	(void)result;
	AUTO_FREE struct job *job = context;
	job->run->snapshots = job->next;
	job_deinit(job);
	advance(job->run);
}

static void on_clone_trigger(void *context, struct span hit)
{
	static const uint32_t fields[][2] = {
		{ HIT(TRACING_SESSION_ID), REQUEST(SESSION_ID) },
		{ HIT(TRIGGER_NAME), REQUEST(CLONE_TRIGGER_NAME) },
		{ HIT(PRODUCER_NAME), REQUEST(CLONE_TRIGGER_PRODUCER_NAME) },
		{ HIT(PRODUCER_UID), REQUEST(CLONE_TRIGGER_TRUSTED_PRODUCER_UID) },
		{ HIT(BOOT_TIME_NS), REQUEST(CLONE_TRIGGER_BOOT_TIME_NS) },
		{ HIT(TRIGGER_DELAY_MS), REQUEST(CLONE_TRIGGER_DELAY_MS) },
	};
	struct client_run *run = context;
	struct job **end = &run->snapshots;
	while (*end)
		end = &(*end)->next;
	struct job *job = *end = xcalloc(1, sizeof(*job));
	job->run = run;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		FOR_EACH_NUMBERED(field, hit, fields[i][0]) {
			if (field->type == WIRE_DELIMITED)
				wire_span(&job->message, fields[i][1], field->bytes);
			else
				wire_uint(&job->message, fields[i][1], field->value);
		}
	}
	advance(run);
}

// As in Perfetto, an error that the service reports is no failure of the client's.
static void on_done(void *context, enum plain_result result)
{
	struct client_run *run = context;
	if (result == PLAIN_NOT_ATTACHED)
		run->status = STATUS_NOT_DETACHED;
	else
		run->status = result == PLAIN_FAILED ? STATUS_FAILED : STATUS_DONE;
	plain_session_destroy(TAKE_PTR(run->main.session));
	advance(run);
}

static void on_signal(void *context)
{
	struct client_run *run = context;
	if (run->main.session)
		plain_session_stop(run->main.session);
}

static int run_session(struct client_run *run, struct failure *err)
{
	const struct perfetto_options *given = &run->options;
	struct plain_options options = {
		.attach_key = given->attach_key,
		// --is_detached attaches, and detaches again under the same key.
		.detach_key = given->only_checks ? given->attach_key : given->detach_key,
		.output = run->main.output.path ? &run->main.output : NULL,
		.on_started = on_started,
		.on_clone_trigger = given->output_path ? on_clone_trigger : NULL,
		.on_done = on_done,
		.context = run,
	};
	if (perfetto_is_clone(given))
		options.clone_request = span_of(&run->main.message);
	else
		options.config = span_of(&run->main.message);
	uv_sleep(perfetto_config_delay_ms(options.config));
	int result = loop_init(&run->loop, err);
	if (result < 0)
		return result;
	run->start_timer = loop_timer_create(&run->loop, on_slow_start, NULL);
	result = plain_session_create(&run->main.session, &run->loop, &options, err);
	if (result == 0) {
		if (given->waits_for_start)
			timer_start(run->start_timer, START_TIMEOUT_MS);
		if (given->stops)
			plain_session_stop(run->main.session);
		daemon_run(&run->loop,
			   &(struct daemon_actions){ .on_end = on_signal, .context = run });
	}
	loop_timer_destroy(run->start_timer);
	loop_finish(&run->loop);
	return result;
}

static int make_clone_request(const struct perfetto_options *options, struct buffer *out,
			      struct failure *err)
{
	int64_t id = -1; // has the service choose the best session for a bug report
	if (options->clone_id && !text_to_i64(options->clone_id, &id))
		return refuse(err, "--clone needs a session's id, as --query lists it");
	if (options->clone_name)
		wire_string(out, REQUEST(UNIQUE_SESSION_NAME), options->clone_name);
	else
		wire_int(out, REQUEST(SESSION_ID), id);
	wire_uint(out, REQUEST(FOR_BUGREPORT),
		  options->is_for_bugreport || options->saves_bugreport);
	return 0;
}

static int open_output(struct client_run *run, struct span config, struct failure *err)
{
	const struct perfetto_options *options = &run->options;
	AUTO_FREE char *own_path = wire_get_string(config, TRACE_CONFIG_OUTPUT_PATH);
	bool service_writes = wire_get_uint(config, TRACE_CONFIG_WRITE_INTO_FILE);
	struct stat status;
	if (*own_path && options->output_path)
		return refuse(err, "--out excludes the config's output_path");
	if (*own_path && stat(own_path, &status) == 0)
		return refuse(err, "the service does not replace %s; remove it", own_path);
	if (*own_path && service_writes)
		return 0;
	if (options->detach_key && !service_writes)
		return refuse(err, "--detach needs a config with write_into_file");

	AUTO_FREE char *bugreport = xasprintf(
		"%s/systrace.pftrace",
		system_is_android() ? "/data/misc/perfetto-traces/bugreport" : scratch_folder());
	const char *path = options->output_path;
	if (!path && !options->saves_bugreport)
		return refuse(err, "name the trace's file with --out");
	struct output *output = &run->main.output;
	int result = output_open_trace(output, path ? path : bugreport, NULL, err);
	if (result < 0 || !options->keeps_existing_file || output->folder_fd < 0)
		return result;
	// For --no-clobber, an empty file reserves the name, so that of two such runs one fails.
	AUTO_CLOSE int fd = output_create_private(output->folder_fd, output->name);
	run->has_placeholder = fd >= 0;
	return fd < 0 ? fail(err, errno, "--no-clobber refuses %s", output->path) : 0;
}

static int activate_triggers(const struct strings *names)
{
	struct failure err;
	return ask_for_triggers("perfetto_cmd_producer", names, &err) < 0 ? cli_fail(&err)
									  : STATUS_DONE;
}

static int record(struct client_run *run)
{
	const struct perfetto_options *options = &run->options;
	struct failure err;
	struct span config = NO_BYTES;
	if (perfetto_is_clone(options)) {
		if (make_clone_request(options, &run->main.message, &err) < 0)
			return cli_fail(&err);
	} else if (!options->attach_key) {
		if (perfetto_config_make(options, &run->main.message, &err) < 0)
			return cli_fail(&err);
		config = span_of(&run->main.message);
	}
	AUTO(strings_deinit) struct strings triggers = { 0 };
	FOR_EACH_NUMBERED(name, config, TRACE_CONFIG_ACTIVATE_TRIGGERS)
		*APPEND(triggers.items, triggers.count) = span_to_text(name->bytes);
	if ((!options->attach_key && !triggers.count && open_output(run, config, &err) < 0) ||
	    (options->is_background && daemon_detach(&err) < 0))
		return cli_fail(&err);
	daemon_hold_signals(); // whoever reads our pid may use it at once
	if (!options->waits_for_start)
		daemon_release_parent(STATUS_DONE);
	if (triggers.count)
		return activate_triggers(&triggers);
	return run_session(run, &err) < 0 ? cli_fail(&err) : run->status;
}

static int query(const struct perfetto_options *options)
{
	AUTO(buffer_deinit) struct buffer state = { 0 };
	struct failure err;
	if (ask_service_state(&state, &err) < 0)
		return cli_fail(&err);
	if (options->is_raw)
		fwrite(buffer_text(&state), 1, state.size, stdout);
	else
		perfetto_query_print(span_of(&state), options->is_long);
	return STATUS_DONE;
}

static int run_perfetto(int argc, char **argv)
{
	struct client_run run = { 0 };
	int status = perfetto_options_parse(&run.options, argc, argv);
	if (status == PERFETTO_GOES_ON) {
		status = run.options.is_query ? query(&run.options) : record(&run);
		notify(&run, status == STATUS_DONE ? STATUS_DONE : STATUS_FAILED);
	}
	if (run.has_placeholder && run.main.output.temporary_name)
		unlinkat(run.main.output.folder_fd, run.main.output.name, 0);
	job_deinit(&run.main);
	perfetto_options_deinit(&run.options);
	return status;
}

const struct command perfetto_command = {
	.alias = "perfetto",
	.run = run_perfetto,
};

static int run_trigger(int argc, char **argv)
{
	static const struct option table[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	// As in Perfetto, getopt's complaint about an unknown option is all that comes of it.
	int option;
	while ((option = getopt_long(argc, argv, "h", table, NULL)) == '?')
		continue;
	if (option == 'h' || optind == argc) {
		fputs(trigger_perfetto_command.help, stderr);
		return STATUS_FAILED;
	}
	return activate_triggers(&(struct strings){ argv + optind, (size_t)(argc - optind) });
}

const struct command trigger_perfetto_command = {
	.alias = "trigger_perfetto",
	.help = "Usage: trigger_perfetto NAME...\n"
		"Activate triggers of the running service.\n",
	.run = run_trigger,
};
