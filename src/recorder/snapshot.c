#include "recorder/snapshot.h"

#include "base/loop.h"
#include "ipc/consumer_port.h"

enum {
	PATIENCE_MS = 60000
};

struct snapshot {
	struct consumer_port *port;
	struct buffer request;
	struct packet_sink *sink;
	struct timer *timer; // for the service's silence, and in the end for `done`
	bool is_over;
	struct failure error;
	snapshot_done *done;
	void *context;
};

static void finish(void *context, const char *error)
{
	struct snapshot *snapshot = context;
	if (snapshot->is_over)
		return;
	snapshot->is_over = true;
	if (error)
		failure_set(&snapshot->error, 0, "cannot take a snapshot: %s", error);
	timer_start(snapshot->timer, 0);
}

static void on_timer(void *context)
{
	struct snapshot *snapshot = context;
	struct failure error = snapshot->error;
	if (snapshot->is_over)
		snapshot->done(snapshot->context, *error.message ? error.message : NULL);
	else
		finish(snapshot, "the service does not answer");
}

static void on_bound(void *context)
{
	struct snapshot *snapshot = context;
	consumer_port_clone(snapshot->port, span_of(&snapshot->request));
}

static void on_cloned(void *context, const char *error)
{
	if (error)
		finish(context, error);
	else
		consumer_port_read(((struct snapshot *)context)->port);
}

static void on_packet(void *context, struct span packet)
{
	struct snapshot *snapshot = context;
	if (snapshot->is_over)
		return;
	sink_write(snapshot->sink, packet);
	timer_start(snapshot->timer, PATIENCE_MS);
}

static void on_read(void *context, bool success)
{
	finish(context, success ? NULL : "the service ended the copy early");
}

int snapshot_create(struct snapshot **out, uv_loop_t *loop, struct service_socket service,
		    struct span request, struct packet_sink *sink, snapshot_done *done,
		    void *context, struct failure *err)
{
	int fd = service_socket_connect(service, err);
	if (fd < 0)
		return fd;
	struct snapshot *snapshot = xmalloc(sizeof(*snapshot));
	*snapshot = (struct snapshot){ .sink = sink,
				       .timer = loop_timer_create(loop, on_timer, snapshot),
				       .done = done,
				       .context = context };
	buffer_append(&snapshot->request, request.data, request.size);
	timer_start(snapshot->timer, PATIENCE_MS);
	const struct consumer_handler handler = { .on_bound = on_bound,
						  .on_closed = finish,
						  .on_cloned = on_cloned,
						  .on_packet = on_packet,
						  .on_read = on_read,
						  .context = snapshot };
	int result = consumer_port_create(&snapshot->port, loop, fd, &handler, err);
	if (result < 0)
		snapshot_destroy(snapshot);
	else
		*out = snapshot;
	return result;
}

void snapshot_destroy(struct snapshot *snapshot)
{
	if (!snapshot)
		return;
	consumer_port_destroy(snapshot->port);
	loop_timer_destroy(snapshot->timer);
	buffer_deinit(&snapshot->request);
	free(snapshot);
}
