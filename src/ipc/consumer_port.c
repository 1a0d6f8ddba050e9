// Replies are read in place, and not by protobuf-c, whose tables would make the program larger.
#include "ipc/consumer_port.h"

#include "base/cleanup.h"
#include "ipc/client.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_PACKET_SIZE = 256 << 20, // Perfetto's limit, since its lengths are varints of 4 bytes
	// Perfetto's FlushFlags: the initiator is the command-line client (2), and the reason is an
	// explicit request (4).
	FLUSH_ASKED_BY_CLIENT = 0x24,
};

struct consumer_port {
	struct client *client;
	struct consumer_handler handler;
	struct buffer packet; // while it arrives in slices
};

static void call_with_fd(struct consumer_port *port, const char *method, struct span arguments,
			 int fd, reply_handler *on_reply)
{
	if (!client_call_with_fd(port->client, method, arguments, fd, on_reply))
		channel_abort(client_channel(port->client), "the service is too old for this");
}

static void call(struct consumer_port *port, const char *method, struct span arguments,
		 reply_handler *on_reply)
{
	call_with_fd(port, method, arguments, -1, on_reply);
}

static void gather(struct consumer_port *port, struct span part)
{
	if (port->packet.size + part.size > MAX_PACKET_SIZE)
		channel_abort(client_channel(port->client),
			      "the service sent over 256 MiB at once");
	else
		buffer_append(&port->packet, part.data, part.size);
}

static void on_events(void *context, const struct reply *reply)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	struct span events = wire_get_bytes(reply->message, OBSERVE_EVENTS_RESPONSE_EVENTS);
	struct span hit = wire_get_bytes(events, OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT);
	if (wire_get_uint(events, OBSERVABLE_EVENTS_ALL_DATA_SOURCES_STARTED))
		handler->on_started(handler->context);
	if (hit.data && handler->on_clone_trigger)
		handler->on_clone_trigger(handler->context, hit);
	if (wire_get_uint(events, OBSERVABLE_EVENTS_HAS_MORE_DATA) && handler->on_more_data)
		handler->on_more_data(handler->context);
}

static void on_ended(void *context, const struct reply *reply)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	AUTO_FREE char *error = wire_get_string(reply->message, ENABLE_TRACING_RESPONSE_ERROR);
	if (*error)
		handler->on_ended(handler->context, error);
	else if (!reply->success)
		handler->on_ended(handler->context, "the service gave no reason");
	else
		handler->on_ended(handler->context, NULL);
}

void consumer_port_enable(struct consumer_port *port, struct span trace_config, int fd)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_uint(&request, OBSERVE_EVENTS_REQUEST_EVENTS_TO_OBSERVE,
		  OBSERVABLE_EVENTS_TYPE_ALL_DATA_SOURCES_STARTED);
	wire_uint(&request, OBSERVE_EVENTS_REQUEST_EVENTS_TO_OBSERVE,
		  OBSERVABLE_EVENTS_TYPE_CLONE_TRIGGER_HIT);
	call(port, "ObserveEvents", span_of(&request), on_events);
	request.size = 0;
	wire_span(&request, ENABLE_TRACING_REQUEST_TRACE_CONFIG, trace_config);
	call_with_fd(port, "EnableTracing", span_of(&request), fd, on_ended);
}

static void on_detached(void *context, const struct reply *reply)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	handler->on_detached(handler->context, reply->success);
}

void consumer_port_detach(struct consumer_port *port, const char *key)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_string(&request, DETACH_REQUEST_KEY, key);
	call(port, "Detach", span_of(&request), on_detached);
}

static void on_attached(void *context, const struct reply *reply)
{
	struct consumer_port *port = context;
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_uint(&request, ENABLE_TRACING_REQUEST_ATTACH_NOTIFICATION_ONLY, true);
	if (reply->success)
		call(port, "EnableTracing", span_of(&request), on_ended);
	port->handler.on_attached(port->handler.context, reply->success);
}

void consumer_port_attach(struct consumer_port *port, const char *key)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_string(&request, ATTACH_REQUEST_KEY, key);
	call(port, "Attach", span_of(&request), on_attached);
}

void consumer_port_change_triggers(struct consumer_port *port, struct span trace_config)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_span(&request, CHANGE_TRACE_CONFIG_REQUEST_TRACE_CONFIG, trace_config);
	wire_uint(&request, CHANGE_TRACE_CONFIG_REQUEST_CHANGES_TRIGGERS, true);
	call(port, "ChangeTraceConfig", span_of(&request), NULL);
}

static void on_flushed(void *context, const struct reply *reply)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	handler->on_flushed(handler->context, reply->success);
}

void consumer_port_flush(struct consumer_port *port, enum flush_kind kind)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	wire_uint(&request, FLUSH_REQUEST_FLAGS,
		  FLUSH_ASKED_BY_CLIENT | (kind == FLUSH_THEN_ANNOUNCING
						   ? GET_ASYNC_COMMAND_RESPONSE_FLUSH_ANNOUNCES_NEXT
						   : 0));
	if (kind == FLUSH_AFTER_CLEARING)
		wire_uint(&request, FLUSH_REQUEST_CLEAR_STATE, true);
	call(port, "Flush", span_of(&request), on_flushed);
}

void consumer_port_disable(struct consumer_port *port)
{
	call(port, "DisableTracing", NO_BYTES, NULL);
}

static void on_slices(void *context, const struct reply *reply)
{
	struct consumer_port *port = context;
	FOR_EACH_NUMBERED(slice, reply->message, READ_BUFFERS_RESPONSE_SLICES) {
		struct span data = wire_get_bytes(slice->bytes, READ_BUFFERS_RESPONSE_SLICE_DATA);
		bool is_last = wire_get_uint(slice->bytes,
					     READ_BUFFERS_RESPONSE_SLICE_LAST_SLICE_FOR_PACKET);
		// A packet that comes in one slice is passed on without a copy.
		if (!is_last || port->packet.size) {
			gather(port, data);
			data = span_of(&port->packet);
		}
		if (is_last) {
			port->handler.on_packet(port->handler.context, data);
			port->packet.size = 0;
		}
	}
	if (!reply->has_more)
		port->handler.on_read(port->handler.context, reply->success);
}

void consumer_port_read(struct consumer_port *port, struct read_options options)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	if (options.keep_percent)
		wire_uint(&request, READ_BUFFERS_REQUEST_KEEP_PERCENT, options.keep_percent);
	if (options.announce_bytes)
		wire_uint(&request, READ_BUFFERS_REQUEST_ANNOUNCE_BYTES, options.announce_bytes);
	if (options.applies_filter)
		wire_uint(&request, READ_BUFFERS_REQUEST_APPLIES_FILTER, true);
	call(port, "ReadBuffers", span_of(&request), on_slices);
}

static void on_stats(void *context, const struct reply *reply)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	handler->on_stats(handler->context,
			  wire_get_bytes(reply->message, GET_TRACE_STATS_RESPONSE_TRACE_STATS));
}

void consumer_port_get_stats(struct consumer_port *port)
{
	call(port, "GetTraceStats", NO_BYTES, on_stats);
}

static void on_cloned(void *context, const struct reply *reply)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	AUTO_FREE char *error = wire_get_string(reply->message, CLONE_SESSION_RESPONSE_ERROR);
	bool success = wire_get_uint(reply->message, CLONE_SESSION_RESPONSE_SUCCESS);
	handler->on_cloned(handler->context, success ? NULL : error, reply->message);
}

void consumer_port_clone(struct consumer_port *port, struct span clone_session_request, int fd)
{
	call_with_fd(port, "CloneSession", clone_session_request, fd, on_cloned);
}

static void on_bound(void *context)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	handler->on_bound(handler->context);
}

static void on_closed(void *context, const char *reason)
{
	const struct consumer_handler *handler = &((struct consumer_port *)context)->handler;
	handler->on_closed(handler->context, reason);
}

int consumer_port_create(struct consumer_port **out, uv_loop_t *loop, int fd,
			 const struct consumer_handler *handler, struct failure *err)
{
	AUTO_FREE struct consumer_port *port = xmalloc(sizeof(*port));
	*port = (struct consumer_port){ .handler = *handler };
	int result = client_create(&port->client, loop, fd, "ConsumerPort",
				   (struct client_handler){ on_bound, on_closed, port }, err);
	if (result == 0)
		*out = TAKE_PTR(port);
	return result;
}

void consumer_port_hold(struct consumer_port *port, bool is_held)
{
	channel_hold(client_channel(port->client), is_held);
}

void consumer_port_destroy(struct consumer_port *port)
{
	if (!port)
		return;
	client_destroy(port->client);
	buffer_deinit(&port->packet);
	free(port);
}
