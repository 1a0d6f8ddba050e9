#include "producer/producer.h"

#include <libgen.h>
#include <string.h>
#include <sys/inotify.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "ipc/address.h"
#include "ipc/service_socket.h"
#include "producer/ftrace/controller.h"
#include "producer/sources.h"

// Configs select producers by name, and existing ones expect this.
#define PRODUCER_NAME "perfetto.traced_probes"

enum {
	FIRST_RETRY_MS = 100,
	LONGEST_RETRY_MS = 30000,
	AFTER_BIND_MS = 10
};

struct producer {
	struct producer_options options;
	struct source_host host;
	struct relay *relay;
	struct service_socket socket; // as of the latest attempt
	struct timer *retry_timer;
	uint64_t retry_ms;
	struct failure last_failure; // so that each is logged once

	// Notices a socket file appearing, so that a long pause need not be sat out.
	int inotify_fd;
	struct watch *inotify_watch;
};

static const char *socket_name(const struct producer *producer)
{
	if (producer->options.relay.address)
		return producer->options.relay.address;
	return producer->options.connected_fd ? "the service" : producer->socket.name;
}

static void stop_watching(struct producer *producer)
{
	watch_destroy(TAKE_PTR(producer->inotify_watch));
	close_fd(&producer->inotify_fd);
}

static void on_folder_changed(void *context, int events)
{
	(void)events;
	struct producer *producer = context;
	const char *path = socket_name(producer), *slash = strrchr(path, '/');
	_Alignas(struct inotify_event) char changes[1024];
	ssize_t size = read(producer->inotify_fd, changes, sizeof(changes));
	for (ssize_t at = 0; at < size;) {
		const struct inotify_event *change = (const struct inotify_event *)(changes + at);
		if ((change->len && text_equal(change->name, slash ? slash + 1 : path)) ||
		    !text_equal(path, service_socket_for_producers().name)) {
			// The file appears on bind, a moment before the service listens.
			producer->retry_ms = FIRST_RETRY_MS;
			timer_start(producer->retry_timer, AFTER_BIND_MS);
		}
		at += (ssize_t)(sizeof(*change) + change->len);
	}
}

static void watch_for_socket(struct producer *producer, const char *name)
{
	if (!address_is_path(name))
		return;
	if (producer->inotify_fd < 0) {
		producer->inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
		if (producer->inotify_fd < 0)
			return;
		producer->inotify_watch = watch_create(producer->host.loop, producer->inotify_fd,
						       on_folder_changed, producer);
		if (producer->inotify_watch)
			watch_set(producer->inotify_watch, UV_READABLE);
	}
	AUTO_FREE char *copy = xstrdup(name);
	inotify_add_watch(producer->inotify_fd, dirname(copy), IN_CREATE | IN_MOVED_TO);
	// Root's service makes SERVICE_RUN_FOLDER, and the default moves there.
	if (service_socket_is_in_tmp(producer->socket))
		inotify_add_watch(producer->inotify_fd, "/run", IN_CREATE);
}

static void retry_later(struct producer *producer, const struct failure *cause)
{
	if (!text_equal(cause->message, producer->last_failure.message))
		log_warning("%s; will keep trying", cause->message);
	producer->last_failure = *cause;
	watch_for_socket(producer, socket_name(producer));
	timer_start(producer->retry_timer, producer->retry_ms);
	producer->retry_ms = MIN(2 * producer->retry_ms, LONGEST_RETRY_MS);
	if (producer->options.on_waiting)
		producer->options.on_waiting(producer->options.context);
	producer->options.on_waiting = NULL;
}

static void on_connected(void *context)
{
	struct producer *producer = context;
	sources_register(producer->host.port);
}

static void on_ready(void *context)
{
	struct producer *producer = context;
	log_info("connected to %s", socket_name(producer));
	stop_watching(producer);
	producer->retry_ms = FIRST_RETRY_MS;
	producer->last_failure.message[0] = '\0';
	if (producer->options.on_ready)
		producer->options.on_ready(producer->options.context);
	producer->options.on_ready = NULL;
}

static void on_setup(void *context, uint64_t id, const Pb__DataSourceConfig *config)
{
	struct producer *producer = context;
	sources_setup(&producer->host, id, config);
}

static void on_start(void *context, uint64_t id)
{
	sources_start(&((struct producer *)context)->host, id);
}

static void on_stop(void *context, uint64_t id)
{
	sources_stop(&((struct producer *)context)->host, id);
}

static void on_flush(void *context, const uint64_t *ids, size_t count)
{
	sources_flush(&((struct producer *)context)->host, ids, count);
}

static void on_clear(void *context, uint64_t id)
{
	sources_clear(&((struct producer *)context)->host, id);
}

static void disconnect(struct producer *producer)
{
	sources_stop_all(&producer->host);
	producer_port_destroy(TAKE_PTR(producer->host.port));
	relay_destroy(TAKE_PTR(producer->relay));
}

static void on_closed(void *context, const char *reason)
{
	struct producer *producer = context;
	struct failure cause;
	failure_set(&cause, 0, "lost the connection to %s: %s", socket_name(producer), reason);
	if (producer->relay && producer->host.first) {
		map_clear(&producer->host.cut_sessions);
		FOR_EACH_LINKED(source, producer->host.first)
			map_set(&producer->host.cut_sessions, source->config->tracing_session_id,
				true);
	}
	disconnect(producer);
	if (!producer->options.connected_fd)
		retry_later(producer, &cause);
}

static int connect_socket(struct producer *producer, struct failure *err)
{
	producer->socket = service_socket_for_producers();
	if (producer->options.connected_fd)
		return *producer->options.connected_fd;
	return producer->relay ? relay_connect(&producer->options.relay, err)
			       : service_socket_connect(producer->socket, err);
}

static void open_port(void *context)
{
	struct producer *producer = context;
	const struct producer_handler handler = {
		on_connected, on_ready, on_setup,  on_start, on_stop,
		on_flush,     on_clear, on_closed, producer,
	};
	struct failure err;
	int fd = connect_socket(producer, &err);
	if (fd >= 0 && producer_port_create(&producer->host.port, producer->host.loop, fd,
					    PRODUCER_NAME, &handler, &err) == 0)
		return;
	disconnect(producer);
	retry_later(producer, &err);
}

// From the timer, since the relay must not be destroyed inside its own callback.
static void on_clocks_known(void *context)
{
	timer_start(((struct producer *)context)->retry_timer, 0);
}

// Another machine's service first has to know our clocks, or it could not place what we record.
static void connect_now(void *context)
{
	struct producer *producer = context;
	const struct relay_handler handler = { on_clocks_known, on_closed, producer };
	struct failure err;
	if (producer->host.port)
		return;
	if (!producer->options.relay.address || producer->relay)
		open_port(producer);
	else if (relay_create(&producer->relay, producer->host.loop, &producer->options.relay,
			      handler, &err) < 0)
		retry_later(producer, &err);
}

struct producer *producer_create(uv_loop_t *loop, const struct producer_options *options)
{
	struct producer *producer = xmalloc(sizeof(*producer));
	*producer = (struct producer){
		.options = *options,
		.host = { .loop = loop,
			  .allows_probes = options->allows_probes,
			  .ftrace = ftrace_controller_create(loop, options->tracefs_path) },
		.retry_timer = loop_timer_create(loop, connect_now, producer),
		.retry_ms = FIRST_RETRY_MS,
		.inotify_fd = -1,
	};
	timer_start(producer->retry_timer, 0);
	return producer;
}

void producer_destroy(struct producer *producer)
{
	disconnect(producer);
	stop_watching(producer);
	loop_timer_destroy(producer->retry_timer);
	ftrace_controller_destroy(producer->host.ftrace);
	map_deinit(&producer->host.cut_sessions);
	free(producer);
}
