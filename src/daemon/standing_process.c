#include "daemon/standing_process.h"

#include "base/cleanup.h"
#include "base/loop.h"
#include "base/text.h"
#include "cli/cli.h"
#include "daemon/capabilities.h"
#include "daemon/daemon.h"
#include "daemon/helper.h"
#include "ftrace/control/recovery.h"
#include "output/trace_folder.h"
#include "recorder/config_check.h"
#include "recorder/persistent/standing.h"

struct program {
	const struct service_options *options;
	struct tracefs fs;
	uv_loop_t loop;
	struct helpers helpers;
	struct standing *standing;
	bool has_started, is_ending;
};

// A misspelt event costs only itself, but a recorder whose trigger cannot fire is of no use.
static int check_against_system(const struct standing_plan *plan, const struct tracefs *fs,
				struct failure *err)
{
	AUTO(strings_deinit) struct strings findings = { 0 };
	const Pb__StandingSession__FlightRecorder *recorder = plan->message->flight_recorder;
	if (recorder)
		FOR_EACH(event, recorder->kernel_event, recorder->n_kernel_event)
			if (!config_check_event(fs, *event, &findings))
				return refuse(err, "session \"%s\": kernel_event: %s",
					      plan->message->name, findings.items[0]);
	config_check_events(&plan->config, fs, &findings);
	FOR_EACH(finding, findings.items, findings.count)
		log_warning("session \"%s\": %s", plan->message->name, *finding);
	return 0;
}

static int load(const struct program *program, struct standing_plan **out, struct failure *err)
{
	AUTO(config_file_deinit) struct config_file file;
	AUTO(standing_plans_destroy) struct standing_plan *plans = NULL;
	const struct tracefs *fs = program->fs.fd < 0 ? NULL : &program->fs;
	if (config_file_read(&file, program->options->config_path, err) < 0 ||
	    standing_plans_create(&plans, &file, fs, program->options->settings.max_buffer_bytes,
				  err) < 0)
		return -EINVAL;
	FOR_EACH_LINKED(plan, plans) {
		if (!program->options->allows_probes && config_defines_probes(&plan->config))
			return refuse(err, "session \"%s\" has probes, which take --allow-probes",
				      plan->message->name);
		if (fs && check_against_system(plan, fs, err) < 0)
			return -EINVAL;
		AUTO_CLOSE int folder_fd = trace_folder_open(plan->directory, err);
		if (folder_fd < 0)
			return folder_fd;
	}
	*out = TAKE_PTR(plans);
	return 0;
}

static bool needs_tracefs(const struct standing_plan *plans)
{
	FOR_EACH_LINKED(plan, plans)
		if (plan->instances.count)
			return true;
	return false;
}

static void on_settled(void *context)
{
	struct program *program = context;
	if (program->is_ending)
		uv_stop(&program->loop);
	else if (!program->has_started)
		daemon_notify(SERVICE_NOTIFY_VARIABLE);
	else
		log_info("reloaded %s", program->options->config_path);
	program->has_started = true;
}

static void on_end(void *context)
{
	struct program *program = context;
	program->is_ending = true;
	standing_apply(program->standing, NULL);
}

static void on_hangup(void *context)
{
	struct program *program = context;
	struct standing_plan *plans;
	struct failure err;
	if (program->is_ending)
		return;
	if (load(program, &plans, &err) < 0)
		log_error("%s; the config stays as it was", err.message);
	else
		standing_apply(program->standing, plans);
}

static void on_user(void *context)
{
	if (!standing_save_all(((struct program *)context)->standing, "SIGUSR1"))
		log_warning("SIGUSR1 has no effect: no flight recorder is recording");
}

// The rings are in the service, and may be all that tells why the producer died.
static void on_helper_death(void *context)
{
	struct program *program = context;
	if (program->helpers.producer.has_died)
		standing_save_all(program->standing, "the producer died");
	on_end(program);
}

// Takes the plans and the listener.
static int serve(struct program *program, struct service_sockets *sockets,
		 struct listener *listener, struct standing_plan **plans)
{
	const struct helper_options options = { .tracefs_path = program->options->tracefs_path,
						.service = program->options->settings,
						.log_threshold = LOG_LEVEL_WARNING,
						.allows_probes = program->options->allows_probes,
						.sockets = sockets };
	struct helpers *helpers = &program->helpers;
	struct failure err;
	if (helpers_start(helpers, &options, &err) < 0)
		return cli_fail(&err);
	service_sockets_forget(sockets);
	capabilities_keep_for_files();
	if (loop_init(&program->loop, &err) < 0) {
		helpers_stop(helpers);
		return cli_fail(&err);
	}
	program->standing = standing_create(
		&program->loop,
		&(struct standing_options){ sockets->for_consumers,
					    program->fs.fd < 0 ? NULL : &program->fs, on_settled,
					    program },
		listener->fd < 0 ? NULL : listener);
	standing_apply(program->standing, TAKE_PTR(*plans));
	helpers_watch(helpers, &program->loop, on_helper_death, program);
	daemon_run(&program->loop, &(struct daemon_actions){ .on_end = on_end,
							     .on_hangup = on_hangup,
							     .on_user = on_user,
							     .context = program });
	standing_destroy(program->standing);
	bool was_well = helpers_stop(helpers);
	if (!was_well && program->fs.fd >= 0 && recovery_run(&program->fs, &err) < 0)
		log_warning("%s", err.message);
	loop_finish(&program->loop);
	return was_well ? STATUS_DONE : STATUS_FAILED;
}

static int start(struct program *program)
{
	struct failure err, tracefs_err;
	bool can_trace = cli_open_tracefs(&program->fs, program->options->tracefs_path, true,
					  &tracefs_err) == 0;
	AUTO(standing_plans_destroy) struct standing_plan *plans = NULL;
	int result = load(program, &plans, &err);
	if (result < 0)
		return result == -EINVAL ? cli_refuse(&err)
					 : cli_fail(can_trace ? &err : &tracefs_err);
	if (!can_trace && needs_tracefs(plans))
		return cli_fail(&tracefs_err);

	AUTO(service_sockets_close) struct service_sockets sockets;
	AUTO(listener_close) struct listener listener = { .fd = -1 };
	if (service_sockets_open(&sockets, &program->options->permissions, &err) < 0)
		return cli_fail(&err);
	AUTO_FREE char *name = standing_socket_name(sockets.for_consumers.name);
	if ((name ? listener_open(&listener, name, program->options->permissions.consumer, &err)
		  : refuse(&err, "the consumer socket is not local")) < 0)
		log_warning("`traceferry snapshot` will not find the flight recorders: %s",
			    err.message);
	if (program->options->background && daemon_detach(&err) < 0)
		return cli_fail(&err);
	daemon_hold_signals();
	daemon_avoid_oom_killer(); // a ring can make the service the largest process of a small
				   // board
	return serve(program, &sockets, &listener, &plans);
}

int service_run_standing(const struct service_options *options)
{
	struct program program = { .options = options };
	int status = start(&program);
	tracefs_close(&program.fs);
	return status;
}
