// The connection to the service. Its state is in which of `relay` and `host.port` exist:
//
//   producer_create
//         |
//         v           timer, with --relay    +----------------+
//   +-----------+ -------------------------> | SYNCING CLOCKS |  relay, no port
//   |  WAITING  |                            +----------------+
//   |           |                                    | the service knows our clocks
//   | no relay, |     timer, otherwise               v
//   | no port   | -------------------------> +----------------+
//   +-----------+                            |  REGISTERING   |  port
//         ^                                  +----------------+
//         |                                          | the service has all data sources
//         |  from any state: a connection            v
//         |  fails or closes. All sources    +----------------+
//         +-- stop, and the timer starts --- |     READY      |  port; commands arrive
//                                            +----------------+
//
// Each failure doubles the timer's delay. READY resets the delay, and so does the appearance of the
// socket's file. When a connected_fd closes, the producer stays in WAITING without a timer.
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
#include "ipc/producer_port.h"
#include "ipc/service_socket.h"
#include "producer/sources.h"

// Configs can select producers by name, and existing configs expect upstream's.
#define PRODUCER_NAME "perfetto.traced_probes"

enum {
	FIRST_RETRY_MS = 100,
	LONGEST_RETRY_MS = 30000,
	// A socket's file appears when the service binds it, slightly before the service listens.
	AFTER_BIND_MS = 10
};

struct producer {
	struct producer_options options;
	struct source_host host;
	struct relay *relay;
	struct service_socket socket; // as of the latest attempt to connect
	struct timer *connect_timer;
	uint64_t retry_ms;	     // the delay after the next failure
	struct failure last_failure; // a failure that repeats is logged only once
	struct failure cause;	     // of the disconnection that is under way
	bool will_retry, is_ending;

	// Notices the socket's file appearing, which cuts a long delay short.
	int inotify_fd;
	struct watch *inotify_watch;
};

// For messages, and for a local socket also its path.
static const char *service_name(const struct producer *producer)
{
	if (producer->options.relay.address)
		return producer->options.relay.address;
	return producer->options.connected_fd ? "the service" : producer->socket.name;
}

// True if a new file in a watched folder is the socket, or has moved the default socket elsewhere.
static bool may_be_new_socket(const struct producer *producer, const struct inotify_event *event)
{
	const char *path = service_name(producer);
	const char *slash = strrchr(path, '/');
	const char *file_name = slash ? slash + 1 : path;
	if (event->len && text_equal(event->name, file_name))
		return true;
	return !text_equal(path, service_socket_for_producers().name);
}

static void on_folder_changed(void *context, int events)
{
	(void)events;
	struct producer *producer = context;
	_Alignas(struct inotify_event) char bytes[1024];
	ssize_t size = read(producer->inotify_fd, bytes, sizeof(bytes));
	for (ssize_t at = 0; at < size;) {
		const struct inotify_event *event = (const struct inotify_event *)(bytes + at);
		if (may_be_new_socket(producer, event)) {
			producer->retry_ms = FIRST_RETRY_MS;
			timer_start(producer->connect_timer, AFTER_BIND_MS);
		}
		at += (ssize_t)(sizeof(*event) + event->len);
	}
}

// Failures are ignored, since the timer finds the service in the end.
static void watch_socket_folder(struct producer *producer)
{
	const char *name = service_name(producer);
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
	// A service that runs as root makes SERVICE_RUN_FOLDER, and the default socket moves there.
	if (service_socket_is_in_tmp(producer->socket))
		inotify_add_watch(producer->inotify_fd, "/run", IN_CREATE);
}

static void unwatch_socket_folder(struct producer *producer)
{
	watch_destroy(TAKE_PTR(producer->inotify_watch));
	close_fd(&producer->inotify_fd);
}

static void retry_later(struct producer *producer, const struct failure *cause)
{
	if (!text_equal(cause->message, producer->last_failure.message))
		log_warning("%s; will keep trying", cause->message);
	producer->last_failure = *cause;
	watch_socket_folder(producer);
	timer_start(producer->connect_timer, producer->retry_ms);
	producer->retry_ms = MIN(2 * producer->retry_ms, LONGEST_RETRY_MS);
	if (producer->options.on_waiting)
		producer->options.on_waiting(producer->options.context);
	producer->options.on_waiting = NULL;
}

static void on_connected(void *context)
{
	struct producer *producer = context;
	sources_register(&producer->host);
}

static void on_ready(void *context)
{
	struct producer *producer = context;
	log_info("connected to %s", service_name(producer));
	unwatch_socket_folder(producer);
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
	struct producer *producer = context;
	sources_start(&producer->host, id);
}

static void on_stop(void *context, uint64_t id)
{
	struct producer *producer = context;
	sources_stop(&producer->host, id);
}

static void on_flush(void *context, const Pb__GetAsyncCommandResponse__Flush *command)
{
	struct producer *producer = context;
	sources_flush(&producer->host, command);
}

static void on_clear(void *context, uint64_t id)
{
	struct producer *producer = context;
	sources_clear(&producer->host, id);
}

static void on_sources_stopped(void *context)
{
	struct producer *producer = context;
	producer_port_destroy(TAKE_PTR(producer->host.port));
	relay_destroy(TAKE_PTR(producer->relay));
	if (producer->will_retry)
		retry_later(producer, &producer->cause);
}

// The port stays until its sources have stopped. Then, if there is a `cause`, we connect again.
static void disconnect(struct producer *producer, const struct failure *cause)
{
	producer->will_retry = cause && !producer->is_ending;
	if (cause)
		producer->cause = *cause;
	sources_stop_all(&producer->host, on_sources_stopped, producer);
}

// Called when either the port or the relay closes.
static void on_closed(void *context, const char *reason)
{
	struct producer *producer = context;
	struct failure cause;
	failure_set(&cause, 0, "lost the connection to %s: %s", service_name(producer), reason);
	// Another machine's service goes on with its sessions, and sets them up again when we are
	// back. Their traces have to say that there is a gap.
	if (producer->relay)
		sources_mark_interrupted(&producer->host);
	disconnect(producer, producer->options.connected_fd ? NULL : &cause);
}

// Returns the socket for the producer port, or a negative errno.
static int connect_socket(struct producer *producer, struct failure *err)
{
	producer->socket = service_socket_for_producers();
	if (producer->options.connected_fd)
		return *producer->options.connected_fd;
	if (producer->relay)
		return relay_connect(&producer->options.relay, err);
	return service_socket_connect(producer->socket, err);
}

static int open_port(struct producer *producer, struct failure *err)
{
	const struct producer_handler handler = {
		.on_connected = on_connected,
		.on_ready = on_ready,
		.on_setup = on_setup,
		.on_start = on_start,
		.on_stop = on_stop,
		.on_flush = on_flush,
		.on_clear = on_clear,
		.on_closed = on_closed,
		.context = producer,
	};
	int fd = connect_socket(producer, err);
	if (fd < 0)
		return fd;
	return producer_port_create(&producer->host.port, producer->host.loop, fd,
				    producer->options.name ? producer->options.name : PRODUCER_NAME,
				    &handler, err);
}

// The port is opened from the timer, because a failure destroys the relay, which must not happen
// inside this callback.
static void on_clocks_synced(void *context)
{
	struct producer *producer = context;
	timer_start(producer->connect_timer, 0);
}

static int open_relay(struct producer *producer, struct failure *err)
{
	const struct relay_handler handler = {
		.on_synced = on_clocks_synced,
		.on_closed = on_closed,
		.context = producer,
	};
	return relay_create(&producer->relay, producer->host.loop, &producer->options.relay,
			    handler, err);
}

static void on_connect_timer(void *context)
{
	struct producer *producer = context;
	if (producer->host.port)
		return;
	// Another machine's service needs our clocks first, or it could not place our timestamps.
	bool needs_relay = producer->options.relay.address && !producer->relay;
	struct failure err;
	int result = needs_relay ? open_relay(producer, &err) : open_port(producer, &err);
	if (result < 0)
		disconnect(producer, &err);
}

struct producer *producer_create(uv_loop_t *loop, const struct producer_options *options)
{
	struct producer *producer = xmalloc(sizeof(*producer));
	*producer = (struct producer){
		.options = *options,
		.connect_timer = loop_timer_create(loop, on_connect_timer, producer),
		.retry_ms = FIRST_RETRY_MS,
		.inotify_fd = -1,
	};
	sources_init(&producer->host, loop, options->source_types, &options->source_settings);
	timer_start(producer->connect_timer, 0);
	return producer;
}

void producer_destroy(struct producer *producer)
{
	producer->is_ending = true;
	timer_stop(producer->connect_timer);
	unwatch_socket_folder(producer);
	disconnect(producer, NULL);
	while (producer->host.first)
		uv_run(producer->host.loop, UV_RUN_ONCE);
	loop_timer_destroy(producer->connect_timer);
	sources_deinit(&producer->host);
	free(producer);
}
