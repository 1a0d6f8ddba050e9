#include "daemon/standing_process.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/worker.h"
#include "daemon/capabilities.h"
#include "daemon/daemon.h"
#include "daemon/helper.h"
#include "daemon/readiness.h"
#include "daemon/standing_config.h"
#include "ftrace/control/recovery.h"
#include "recorder/persistent/standing.h"

struct standing_process {
	const struct service_options *options;
	const struct tracefs *fs; // may be NULL
	uv_loop_t loop;
	struct helpers helpers;
	struct standing *standing;
	struct worker *loader;
	bool has_started, wants_reload, is_ending;
};

// Called each time that the sessions match the plans: after the start, a reload, and the end.
static void on_settled(void *context)
{
	struct standing_process *process = context;
	if (process->is_ending)
		uv_stop(&process->loop);
	else if (!process->has_started)
		daemon_notify(SERVICE_NOTIFY_VARIABLE);
	else
		log_info("reloaded %s", process->options->config_path);
	process->has_started = true;
}

// The loop goes on until all sessions have finished their files.
static void on_end(void *context)
{
	struct standing_process *process = context;
	process->is_ending = true;
	standing_apply(process->standing, NULL);
}

// A job, since this reads the disk, and resolves probes.
static void load_again(void *context)
{
	struct standing_process *process = context;
	process->wants_reload = false;
	AUTO(standing_plans_destroy) struct standing_plan *plans = NULL;
	struct failure err;
	worker_begin_wait();
	int result = standing_config_load(process->options, process->fs, &plans, &err);
	if (result == 0)
		result = standing_config_find_flaws(process->options, plans, &err);
	worker_end_wait();

	if (result < 0)
		log_error("%s; the config stays as it was", err.message);
	else if (!process->is_ending)
		standing_apply(process->standing, TAKE_PTR(plans));
}

static void on_hangup(void *context)
{
	struct standing_process *process = context;
	if (process->is_ending || process->wants_reload)
		return;
	process->wants_reload = true;
	worker_post(process->loader, load_again, NULL, process);
}

static void on_user(void *context)
{
	struct standing_process *process = context;
	if (!standing_save_all(process->standing, "SIGUSR1"))
		log_warning("SIGUSR1 has no effect: no flight recorder is recording");
}

// The flight recorders' buffers are in the service, so they survive the producer. They may be the
// only record of why it died.
static void on_helper_death(void *context)
{
	struct standing_process *process = context;
	if (process->helpers.producer.has_died)
		standing_save_all(process->standing, "the producer died");
	on_end(process);
}

// The socket on which `snapshot` and `status` reach the standing sessions. The sessions can run
// without it, so a failure only leaves listener->fd negative.
static void open_recorder_socket(struct listener *listener, const char *consumer_socket,
				 struct socket_access access)
{
	AUTO_FREE char *name = recorder_port_socket_name(consumer_socket);
	struct failure err;
	if (!name)
		failure_set(&err, 0, "the consumer socket is not local");
	else if (listener_open(listener, name, access, &err) == 0)
		return;
	log_warning("`traceferry snapshot` will not find the flight recorders: %s", err.message);
}

// A flight recorder's buffer can make the service the largest process on a small board, and so the
// OOM killer's first choice. An adjustment that someone else has made is kept. Lowering the score
// takes CAP_SYS_RESOURCE, and the helpers inherit the result.
static void avoid_oom_killer(void)
{
	static const char path[] = "/proc/self/oom_score_adj";
	uint64_t adjustment;
	if (file_number(AT_FDCWD, &adjustment, path) && adjustment == 0)
		file_write(AT_FDCWD, path, O_TRUNC, "-900");
}

// Opens the sockets, detaches, forks the helpers, and creates the loop. The order matters: the
// helpers must be forked with all capabilities, and before a loop exists.
static int start(struct standing_process *process, struct service_sockets *sockets,
		 struct listener *recorder_listener, struct failure *err)
{
	const struct service_options *options = process->options;
	int result = service_sockets_open(sockets, &options->permissions, err);
	if (result < 0)
		return result;
	open_recorder_socket(recorder_listener, sockets->for_consumers.name,
			     options->permissions.consumer);
	if (options->background) {
		result = daemon_detach(err);
		if (result < 0)
			return result;
	}
	daemon_hold_signals();
	avoid_oom_killer();

	const struct helper_options helper_options = {
		.tracefs_path = options->tracefs_path,
		.allows_probes = options->allows_probes,
		.service = options->settings,
		.sockets = sockets,
	};
	result = helpers_start(&process->helpers, &helper_options, err);
	if (result < 0)
		return result;
	service_sockets_forget(sockets);
	capabilities_keep_for_files();
	result = loop_init(&process->loop, err);
	if (result < 0)
		helpers_stop(&process->helpers);
	return result;
}

bool standing_process_run(const struct service_options *options, const struct tracefs *fs,
			  struct standing_plan **plans)
{
	struct standing_process process = { .options = options, .fs = fs };
	AUTO(service_sockets_close) struct service_sockets sockets;
	AUTO(listener_close) struct listener listener = { .fd = -1 };
	struct failure err;
	if (start(&process, &sockets, &listener, &err) < 0) {
		log_error("%s", err.message);
		return false;
	}

	const struct standing_options standing_options = {
		.service = sockets.for_consumers,
		.fs = fs,
		.on_settled = on_settled,
		.context = &process,
	};
	process.standing = standing_create(&process.loop, &standing_options,
					   listener.fd < 0 ? NULL : &listener);
	process.loader = worker_create(&process.loop);
	standing_apply(process.standing, TAKE_PTR(*plans));
	helpers_watch(&process.helpers, &process.loop, on_helper_death, &process);
	const struct daemon_actions actions = {
		.on_end = on_end,
		.on_hangup = on_hangup,
		.on_user = on_user,
		.context = &process,
	};
	daemon_run(&process.loop, &actions);

	worker_finish(process.loader);
	worker_destroy(process.loader);
	standing_destroy(process.standing);
	bool helpers_succeeded = helpers_stop(&process.helpers);
	// A producer that was killed has not put tracefs back, so its journal is replayed here.
	if (!helpers_succeeded && fs && recovery_run(fs, &err) < 0)
		log_warning("%s", err.message);
	loop_finish(&process.loop);
	return helpers_succeeded;
}
