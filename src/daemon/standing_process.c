#include "daemon/standing_process.h"

#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/system.h"
#include "base/users.h"
#include "base/worker.h"
#include "daemon/capabilities.h"
#include "daemon/daemon.h"
#include "daemon/helper.h"
#include "daemon/readiness.h"
#include "daemon/standing_config.h"
#include "daemon/systemd_watchdog.h"
#include "ftrace/control/recovery.h"
#include "recorder/persistent/recorder_port.h"

struct standing_process {
	const struct service_options *options;
	const struct tracefs *fs; // may be NULL
	const char *consumer_socket;
	uv_loop_t loop;
	struct helpers helpers;
	struct systemd_watchdog watchdog;
	struct standing *standing;
	struct recorder_port port;
	struct server *status_server; // NULL without a status_group
	gid_t status_group;
	int first_nice, nice; // as we were started, and as the config has made it
	struct worker *loader;
	bool has_started, wants_reload, is_ending;
};

// Called each time that the sessions match the plans: after the start, a reload, and the end.
static void on_settled(void *context)
{
	struct standing_process *process = context;
	AUTO_FREE char *paths = strings_join(&process->options->config_paths, " and ");
	if (process->is_ending)
		uv_stop(&process->loop);
	else if (!process->has_started)
		daemon_notify(SERVICE_NOTIFY_VARIABLE);
	else
		log_info("reloaded %s", paths);
	process->has_started = true;
}

// The loop goes on until all sessions have finished their files.
static void on_end(void *context)
{
	struct standing_process *process = context;
	process->is_ending = true;
	standing_apply(process->standing, &(struct plan_set){ 0 }, NO_GROUP);
}

// A setting that does not take effect stops no recording.
static void add_problem(struct plan_set *config, const char *setting, const struct failure *err)
{
	strings_addf(&config->problems, "%s: %s", setting, err->message);
	log_error("%s", config->problems.items[config->problems.count - 1]);
}

// `name` may be NULL.
static gid_t find_group(struct plan_set *config, const char *setting, const char *name)
{
	gid_t group = NO_GROUP;
	struct failure err;
	if (name && *name && group_parse(name, &group, &err) < 0)
		add_problem(config, setting, &err);
	return group;
}

static int open_beside_consumers(struct listener *listener, const char *consumer_socket,
				 const char *suffix, struct socket_access access,
				 struct failure *err)
{
	AUTO_FREE char *name = recorder_port_socket_name(consumer_socket, suffix);
	return name ? listener_open(listener, name, access, err)
		    : refuse(err, "the consumer socket is not local");
}

static void apply_status_group(struct standing_process *process, struct plan_set *config)
{
	gid_t group = find_group(config, "status_group", config->settings->status_group);
	if (process->status_server && group == process->status_group)
		return;
	server_destroy(TAKE_PTR(process->status_server));
	process->status_group = group;
	if (group == NO_GROUP)
		return;
	struct listener listener;
	struct failure err;
	if (open_beside_consumers(&listener, process->consumer_socket, STATUS_SOCKET_SUFFIX,
				  (struct socket_access){ 0660, group }, &err) < 0) {
		add_problem(config, "status_group", &err);
		return;
	}
	process->status_server = recorder_port_serve(&process->port, true);
	server_listen(process->status_server, &listener);
}

static void apply_nice(struct standing_process *process, struct plan_set *config)
{
	int nice = config->settings->has_nice ? config->settings->nice : process->first_nice;
	if (nice == process->nice)
		return;
	const pid_t pids[] = { process->helpers.producer.pid, process->helpers.service.pid,
			       getpid() };
	FOR_EACH(pid, pids, ARRAY_SIZE(pids)) {
		int result = system_set_nice(*pid, nice);
		if (result < 0) {
			struct failure err;
			failure_set(&err, -result, "cannot set it without CAP_SYS_NICE");
			add_problem(config, "nice", &err);
			return;
		}
	}
	process->nice = nice;
}

static void apply(struct standing_process *process, struct plan_set *config)
{
	apply_nice(process, config);
	apply_status_group(process, config);
	helpers_set_buffer_limit(&process->helpers, config->service_limit_bytes);
	standing_apply(process->standing, config,
		       find_group(config, "file_group", config->settings->file_group));
}

// Copies the texts in force, since the loop may free them while a reload waits.
static void copy_texts(const struct plan_set *config, struct plan_set *copy)
{
	FOR_EACH(file, config->files, config->file_count) {
		if (!file->config)
			continue;
		struct config_file text = { .name = file->path };
		buffer_append(&text.content, file->text.data, file->text.size);
		plan_set_add_file(copy, &text);
	}
}

// A job, since this reads the disk, and resolves probes.
static void load_again(void *context)
{
	struct standing_process *process = context;
	struct recorder_port *port = &process->port;
	process->wants_reload = false;
	port->reloads_begun++;
	AUTO(plan_set_deinit) struct plan_set old = { 0 };
	AUTO(plan_set_deinit) struct plan_set config = { 0 };
	copy_texts(&process->standing->config, &old);
	struct failure err;
	worker_begin_wait();
	int result = standing_config_load(process->options, process->fs, &old, &config, &err);
	if (result == 0)
		result = standing_config_find_flaws(process->options, &config, &err);
	worker_end_wait();

	if (result < 0) {
		port->is_invalid = result == -EINVAL;
		failure_set(&port->refusal, 0, "%s; the config stays as it was", err.message);
		log_error("%s; the config stays as it was", err.message);
		port->refused_reload = port->reloads_begun;
	} else if (!process->is_ending) {
		port->refusal.message[0] = '\0';
		port->applied_reload = port->reloads_begun;
		apply(process, &config);
	}
}

// Requests that come before the job has begun share one reload.
static void on_hangup(void *context)
{
	struct standing_process *process = context;
	if (process->is_ending || process->wants_reload)
		return;
	process->wants_reload = true;
	worker_post(process->loader, load_again, NULL, process);
}

// systemd is about to kill all three processes, which would lose the flight recorders' buffers.
static void on_stall(void *context, const struct helper *silent)
{
	struct standing_process *process = context;
	if (silent == &process->helpers.producer)
		standing_save_all(process->standing, "the producer is stalled", silent->pid);
	else // this is saved only if the service answers again
		standing_save_all(process->standing, "the service is stalled", 0);
}

static void on_user(void *context)
{
	struct standing_process *process = context;
	if (!standing_save_all(process->standing, "SIGUSR1", 0))
		log_warning("SIGUSR1 has no effect: no flight recorder is recording");
}

// The flight recorders' buffers are in the service or the kernel, so they survive the producer.
// They may be the only record of why it died.
static void on_helper_death(void *context)
{
	struct standing_process *process = context;
	if (process->helpers.producer.has_died)
		standing_save_all(process->standing, "the producer died",
				  process->helpers.producer.pid);
	on_end(process);
}

// The socket on which commands such as `status` reach the standing sessions. The sessions can run
// without it, so a failure only leaves listener->fd negative.
static void open_recorder_socket(struct listener *listener, const char *consumer_socket,
				 struct socket_access access)
{
	struct failure err;
	int result = getenv(INIT_RECORDER_SOCKET)
			     ? service_sockets_adopt(listener, INIT_RECORDER_SOCKET, &err)
			     : open_beside_consumers(listener, consumer_socket,
						     RECORDER_SOCKET_SUFFIX, access, &err);
	if (result < 0)
		log_warning("`traceferry snapshot` will not find the flight recorders: %s",
			    err.message);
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
	capabilities_keep_for_standing(process->fs);
	result = loop_init(&process->loop, err);
	if (result < 0)
		helpers_stop(&process->helpers);
	return result;
}

bool standing_process_run(const struct service_options *options, const struct tracefs *fs,
			  struct plan_set *config)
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
	process.consumer_socket = sockets.for_consumers.name;
	process.first_nice = process.nice = getpriority(PRIO_PROCESS, 0);
	process.standing = standing_create(&process.loop, &standing_options);
	process.loader = worker_create(&process.loop);
	process.port = (struct recorder_port){ .standing = process.standing,
					       .worker = worker_create(&process.loop),
					       .reload = on_hangup,
					       .context = &process };
	struct server *server = recorder_port_serve(&process.port, false);
	if (listener.fd >= 0)
		server_listen(server, &listener);
	helpers_watch(&process.helpers, &process.loop, on_helper_death, &process);
	apply(&process, config);
	systemd_watchdog_start(&process.watchdog, &process.loop, &process.helpers, on_stall,
			       &process);
	const struct daemon_actions actions = {
		.on_end = on_end,
		.on_hangup = on_hangup,
		.on_user = on_user,
		.context = &process,
	};
	daemon_run(&process.loop, &actions);

	worker_finish(process.loader);
	worker_destroy(process.loader);
	worker_finish(process.port.worker);
	worker_destroy(process.port.worker);
	systemd_watchdog_stop(&process.watchdog);
	server_destroy(server);
	server_destroy(process.status_server);
	standing_destroy(process.standing);
	bool helpers_succeeded = helpers_stop(&process.helpers);
	// A producer that was killed has not put tracefs back, so its journal is replayed here.
	if (!helpers_succeeded && fs && recovery_run(fs, &err) < 0)
		log_warning("%s", err.message);
	loop_finish(&process.loop);
	return helpers_succeeded;
}
