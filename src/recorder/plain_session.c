#include "recorder/plain_session.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/loop.h"
#include "ipc/consumer_port.h"
#include "ipc/service_socket.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	SILENCE_MS = 60000 // how long the service may take to answer
};

struct plain_session {
	struct plain_options options;
	struct consumer_port *port;
	// Limits the service's silence. At the end it calls on_done, which may destroy the port.
	struct timer *timer;
	bool service_writes; // the service has the file, so nothing is read from it
	bool is_running, wants_stop, is_done;
	enum plain_result result;
};

static bool commit(struct plain_session *session)
{
	struct output *output = session->options.output;
	struct failure err;
	if (!output || (output_flush_trace(output, &err) == 0 && output_commit(output, &err) == 0))
		return true;
	log_error("%s", err.message);
	output_commit(output, &err); // what has been written is still a trace
	return false;
}

static void finish(struct plain_session *session, enum plain_result result)
{
	if (session->is_done)
		return;
	struct output *output = session->options.output;
	bool has_data = output && (output->chain.size || output->chain.batch.size);
	if ((result == PLAIN_DONE || has_data) && !commit(session))
		result = PLAIN_FAILED;
	session->is_done = true;
	session->result = result;
	timer_start(session->timer, 0);
}

static void wait_for_service(struct plain_session *session, uint64_t more_ms)
{
	if (!session->is_done)
		timer_start(session->timer, SILENCE_MS + more_ms);
}

static void on_closed(void *context, const char *reason)
{
	struct plain_session *session = context;
	if (!session->is_done)
		log_error("Disconnected from the traced service: %s", reason);
	finish(session, PLAIN_FAILED);
}

static void on_timer(void *context)
{
	struct plain_session *session = context;
	if (session->is_done)
		session->options.on_done(session->options.context, session->result);
	else
		on_closed(session, "it does not answer");
}

static uint64_t stop_timeouts_ms(struct span config)
{
	return wire_get_uint(config, TRACE_CONFIG_FLUSH_TIMEOUT_MS) +
	       wire_get_uint(config, TRACE_CONFIG_DATA_SOURCE_STOP_TIMEOUT_MS);
}

static void stop_if_wanted(struct plain_session *session)
{
	if (!session->wants_stop || !session->is_running || session->is_done)
		return;
	session->is_running = false;
	wait_for_service(session, stop_timeouts_ms(session->options.config));
	consumer_port_flush(session->port, FLUSH_PLAIN);
}

static void on_flushed(void *context, bool in_time)
{
	struct plain_session *session = context;
	if (!in_time)
		log_warning("Final flush unsuccessful.");
	consumer_port_disable(session->port);
}

static void run_or_detach(struct plain_session *session)
{
	if (session->options.detach_key) {
		consumer_port_detach(session->port, session->options.detach_key);
		return;
	}
	uint64_t duration_ms = wire_get_uint(session->options.config, TRACE_CONFIG_DURATION_MS);
	if (duration_ms)
		wait_for_service(session, duration_ms + stop_timeouts_ms(session->options.config));
	else
		timer_stop(session->timer);
	session->is_running = true;
	stop_if_wanted(session);
}

static void enable(struct plain_session *session, int fd)
{
	struct span config = session->options.config;
	uint64_t duration_ms = wire_get_uint(config, TRACE_CONFIG_DURATION_MS);
	if (duration_ms)
		log_info("Connected to the Perfetto traced service, TTL: %" PRIu64 "s",
			 (duration_ms + 999) / 1000);
	else
		log_info("Connected to the Perfetto traced service, starting tracing");
	session->service_writes = wire_get_uint(config, TRACE_CONFIG_WRITE_INTO_FILE);
	consumer_port_enable(session->port, config, session->service_writes ? fd : -1);
	// An accepted session gets no reply until its end. A refusal would come before the
	// statistics, so on_stats takes those as a sign of success.
	consumer_port_get_stats(session->port);
	run_or_detach(session);
}

static void on_bound(void *context)
{
	struct plain_session *session = context;
	const struct plain_options *options = &session->options;
	int fd = options->output ? options->output->fd : -1;
	if (options->attach_key)
		consumer_port_attach(session->port, options->attach_key);
	else if (options->clone_request.size)
		consumer_port_clone(session->port, options->clone_request, fd);
	else
		enable(session, fd);
}

// The service has accepted the session. If it writes the file, that gets its final name now.
static void on_stats(void *context, struct span stats)
{
	(void)stats;
	struct plain_session *session = context;
	if (session->service_writes && !session->is_done && !commit(session))
		finish(session, PLAIN_FAILED);
}

static void on_started(void *context)
{
	struct plain_session *session = context;
	on_stats(session, NO_BYTES);
	if (session->options.on_started)
		session->options.on_started(session->options.context);
}

static void on_clone_trigger(void *context, struct span hit)
{
	struct plain_session *session = context;
	if (session->options.on_clone_trigger)
		session->options.on_clone_trigger(session->options.context, hit);
}

static void on_attached(void *context, bool success)
{
	struct plain_session *session = context;
	session->service_writes = true;
	if (success) {
		run_or_detach(session);
		return;
	}
	if (!session->options.detach_key) // with both keys, the user only asks whether it exists
		log_error("no session is detached as \"%s\"", session->options.attach_key);
	finish(session, PLAIN_NOT_ATTACHED);
}

static void on_detached(void *context, bool success)
{
	struct plain_session *session = context;
	if (!success && !session->is_done)
		log_error("the service refuses to detach the session; the key may be in use");
	finish(session, success ? PLAIN_DONE : PLAIN_FAILED);
}

static void on_ended(void *context, const char *error)
{
	struct plain_session *session = context;
	if (session->is_done || (session->options.attach_key && session->options.detach_key))
		return;
	session->is_running = false;
	if (error) {
		log_error("Service error: %s", error);
		finish(session, PLAIN_REFUSED);
	} else if (session->service_writes) {
		log_info("Trace written into the output file");
		finish(session, PLAIN_DONE);
	} else {
		wait_for_service(session, 0);
		consumer_port_read(session->port, (struct read_options){ 0 });
	}
}

static void on_cloned(void *context, const char *error, struct span reply)
{
	struct plain_session *session = context;
	session->service_writes = wire_get_uint(reply, CLONE_SESSION_RESPONSE_WAS_WRITE_INTO_FILE);
	on_ended(session, error);
}

static void on_packet(void *context, struct span packet)
{
	struct plain_session *session = context;
	if (!session->is_done && !sink_write(&session->options.output->chain.sink, packet))
		finish(session, PLAIN_DONE); // the commit then reports the failure
	wait_for_service(session, 0);
}

static void on_read(void *context, bool success)
{
	struct plain_session *session = context;
	const struct output *output = session->options.output;
	if (!success && !session->is_done)
		log_error("the service ended the trace early");
	finish(session, success ? PLAIN_DONE : PLAIN_FAILED);
	if (session->result == PLAIN_DONE)
		log_info("Wrote %" PRIu64 " bytes into %s", output->chain.size,
			 strcmp(output->path, "-") ? output->path : "stdout");
}

int plain_session_create(struct plain_session **out, uv_loop_t *loop,
			 const struct plain_options *options, struct failure *err)
{
	int fd = service_socket_connect(service_socket_for_consumers(), err);
	if (fd < 0)
		return fd;
	struct plain_session *session = xmalloc(sizeof(*session));
	*session = (struct plain_session){ .options = *options,
					   .timer = loop_timer_create(loop, on_timer, session) };
	const struct consumer_handler handler = {
		.on_bound = on_bound,
		.on_closed = on_closed,
		.on_started = on_started,
		.on_clone_trigger = on_clone_trigger,
		.on_ended = on_ended,
		.on_flushed = on_flushed,
		.on_packet = on_packet,
		.on_read = on_read,
		.on_stats = on_stats,
		.on_cloned = on_cloned,
		.on_detached = on_detached,
		.on_attached = on_attached,
		.context = session,
	};
	wait_for_service(session, 0);
	int result = consumer_port_create(&session->port, loop, fd, &handler, err);
	if (result < 0)
		plain_session_destroy(session);
	else
		*out = session;
	return result;
}

void plain_session_destroy(struct plain_session *session)
{
	if (!session)
		return;
	consumer_port_destroy(session->port);
	loop_timer_destroy(session->timer);
	free(session);
}

void plain_session_stop(struct plain_session *session)
{
	session->wants_stop = true;
	stop_if_wanted(session);
}
