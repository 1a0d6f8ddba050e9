#include "recorder/snapshot.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "ipc/consumer_port.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	TIMEOUT_MS = 60000
};

struct snapshot {
	struct consumer_port *port;
	struct buffer request;
	struct service_counters stats;
	uint64_t time;
	struct trace_filter *filter;
	bool knows_filter;
	struct output_queue *queue; // during a read
	// While is_waiting, the timer limits the service's silence. Afterwards it calls `done`,
	// which may destroy the port and so cannot run from one of the port's callbacks.
	struct timer *timer;
	bool is_waiting;      // for the service to finish the clone or the read
	struct failure error; // the first; nothing works after it
	snapshot_done *done;
	void *context;
};

// Begins the wait for a clone or a read. After an earlier error, `done` follows at once.
static void begin_wait(struct snapshot *snapshot, snapshot_done *done, void *context)
{
	snapshot->done = done;
	snapshot->context = context;
	snapshot->is_waiting = !*snapshot->error.message;
	timer_start(snapshot->timer, snapshot->is_waiting ? TIMEOUT_MS : 0);
}

// An error that comes while nobody waits is kept for the next read.
static void end_wait(void *context, const char *error)
{
	struct snapshot *snapshot = context;
	if (error && !*snapshot->error.message)
		failure_set(&snapshot->error, 0, "cannot take a snapshot: %s", error);
	if (snapshot->is_waiting)
		timer_start(snapshot->timer, 0);
	snapshot->is_waiting = false;
}

static void on_queue_full(void *context, bool is_full)
{
	struct snapshot *snapshot = context;
	consumer_port_hold(snapshot->port, is_full);
	if (snapshot->is_waiting)
		timer_start(snapshot->timer, TIMEOUT_MS);
}

static void stop_filling(struct snapshot *snapshot)
{
	if (!snapshot->queue)
		return;
	TAKE_PTR(snapshot->queue)->on_full = NULL;
	consumer_port_hold(snapshot->port, false);
}

static void on_timer(void *context)
{
	struct snapshot *snapshot = context;
	if (snapshot->is_waiting && snapshot->queue && snapshot->queue->is_full) {
		timer_start(snapshot->timer, TIMEOUT_MS); // our output is slow, and not the service
		return;
	}
	if (snapshot->is_waiting) {
		end_wait(snapshot, "the service does not answer");
		return;
	}
	stop_filling(snapshot);
	struct failure error = snapshot->error; // a copy, as `done` may destroy the snapshot
	snapshot->done(snapshot->context, *error.message ? error.message : NULL);
}

static void on_bound(void *context)
{
	struct snapshot *snapshot = context;
	consumer_port_clone(snapshot->port, span_of(&snapshot->request), -1);
}

static void on_cloned(void *context, const char *error, struct span reply)
{
	struct snapshot *snapshot = context;
	struct span filter = wire_get_bytes(reply, CLONE_SESSION_RESPONSE_TRACE_FILTER);
	snapshot->knows_filter = filter.data != NULL;
	struct failure err;
	if (filter.size && trace_filter_create(&snapshot->filter, filter, &err) < 0)
		error = err.message;
	if (error)
		end_wait(snapshot, error);
	else
		consumer_port_get_stats(snapshot->port);
}

static void on_stats(void *context, struct span stats)
{
	struct snapshot *snapshot = context;
	snapshot->stats = service_counters_read(stats);
	end_wait(snapshot, NULL);
}

static void on_packet(void *context, struct span packet)
{
	struct snapshot *snapshot = context;
	if (!snapshot->is_waiting)
		return;
	sink_write(&snapshot->queue->sink, packet);
	timer_start(snapshot->timer, TIMEOUT_MS);
}

static void on_read(void *context, bool success)
{
	end_wait(context, success ? NULL : "the service ended the copy early");
}

int snapshot_create(struct snapshot **out, uv_loop_t *loop, int fd, struct span request,
		    snapshot_done *done, void *context, struct failure *err)
{
	if (fd < 0)
		return fd;
	struct snapshot *snapshot = xmalloc(sizeof(*snapshot));
	*snapshot = (struct snapshot){ .time = clock_boot_ns(),
				       .timer = loop_timer_create(loop, on_timer, snapshot) };
	buffer_append(&snapshot->request, request.data, request.size);
	begin_wait(snapshot, done, context);
	const struct consumer_handler handler = { .on_bound = on_bound,
						  .on_closed = end_wait,
						  .on_cloned = on_cloned,
						  .on_stats = on_stats,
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
	stop_filling(snapshot);
	consumer_port_destroy(snapshot->port);
	loop_timer_destroy(snapshot->timer);
	trace_filter_release(snapshot->filter);
	buffer_deinit(&snapshot->request);
	free(snapshot);
}

struct trace_filter *snapshot_filter(const struct snapshot *snapshot)
{
	return snapshot->filter;
}

bool snapshot_knows_filter(const struct snapshot *snapshot)
{
	return snapshot->knows_filter;
}

uint64_t snapshot_time(const struct snapshot *snapshot)
{
	return snapshot->time;
}

const struct service_counters *snapshot_stats(const struct snapshot *snapshot)
{
	return &snapshot->stats;
}

void snapshot_read(struct snapshot *snapshot, struct output_queue *queue, uint32_t keep_percent,
		   snapshot_done *done, void *context)
{
	snapshot->queue = queue;
	queue->on_full = on_queue_full;
	queue->filler = snapshot;
	begin_wait(snapshot, done, context);
	if (snapshot->is_waiting)
		consumer_port_read(snapshot->port,
				   (struct read_options){ .keep_percent = keep_percent,
							  .applies_filter = snapshot->filter });
}
