// The consumer port's messages are read in place with wire/reader.h, here, in clone.c and in
// ipc/consumer_port.c. Most have one or two fields, and protobuf-c's tables for them would be far
// larger than this code.
#include "service/consumer_calls.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "service/clone.h"
#include "service/clone_triggers.h"
#include "service/consumer_read.h"
#include "service/consumer_replies.h"
#include "service/events.h"
#include "service/flush.h"
#include "service/held_clone.h"
#include "service/instances.h"
#include "service/periodic.h"
#include "service/query.h"
#include "service/session.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_CONSUMERS = 256,
	MAX_CONSUMERS_PER_USER = 32
};

static void reply_with_status(struct consumer_link *consumer, struct pending_reply pending_reply,
			      bool success)
{
	if (success)
		peer_reply(consumer->peer, &pending_reply, NO_BYTES);
	else
		peer_refuse(consumer->peer, &pending_reply);
}

static void refuse_session(struct consumer_link *consumer, struct pending_reply pending_reply,
			   const char *why)
{
	log_peer_warning("refused a session of pid %d: %s", (int)consumer->peer->pid, why);
	consumer_reply_enable(consumer->peer, &pending_reply, why);
}

static void enable_tracing(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct consumer_link *consumer = state;
	AUTO_CLOSE int fd = channel_take_fd(consumer->peer->channel);
	struct failure err;
	if (wire_get_uint(arguments, ENABLE_TRACING_REQUEST_ATTACH_NOTIFICATION_ONLY)) {
		// A consumer that has attached to a session asks in this way to hear of its end.
		peer_refuse(consumer->peer, &consumer->enable_reply);
		consumer->enable_reply = pending_reply;
		if (consumer->session && consumer->session->is_complete)
			session_complete(consumer->session);
	} else if (consumer->session || consumer->clone_request) {
		refuse_session(consumer, pending_reply, "this connection has a session already");
	} else if (session_enable(consumer,
				  wire_get_bytes(arguments, ENABLE_TRACING_REQUEST_TRACE_CONFIG),
				  take_fd(&fd), &err) < 0) {
		refuse_session(consumer, pending_reply, err.message);
	} else {
		consumer->enable_reply = pending_reply;
	}
}

static void disable_tracing(void *state, struct span arguments, struct pending_reply pending_reply)
{
	(void)arguments;
	struct consumer_link *consumer = state;
	if (consumer->session)
		session_stop(consumer->session);
	reply_with_status(consumer, pending_reply, true);
}

static void read_buffers(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct consumer_link *consumer = state;
	if (consumer->session && consumer->session->held && !consumer->read)
		held_clone_rewind(consumer->session,
				  wire_get_uint(arguments, READ_BUFFERS_REQUEST_KEEP_PERCENT));
	consumer->bytes_to_announce = wire_get_uint(arguments, READ_BUFFERS_REQUEST_ANNOUNCE_BYTES);
	consumer_read_start(consumer, pending_reply,
			    wire_get_uint(arguments, READ_BUFFERS_REQUEST_APPLIES_FILTER));
}

static void free_buffers(void *state, struct span arguments, struct pending_reply pending_reply)
{
	(void)arguments;
	struct consumer_link *consumer = state;
	if (consumer->session)
		session_abandon(consumer->session);
	reply_with_status(consumer, pending_reply, true);
}

static void on_flushed(const struct flush_result *result)
{
	reply_with_status(result->context, result->pending_reply, result->in_time);
}

static void flush(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct consumer_link *consumer = state;
	const struct flush_request request = {
		.flags = wire_get_uint(arguments, FLUSH_REQUEST_FLAGS),
		.timeout_ms = (uint32_t)wire_get_uint(arguments, FLUSH_REQUEST_TIMEOUT_MS),
		.done = on_flushed,
		.context = consumer,
		.pending_reply = pending_reply,
	};
	bool is_started = consumer->session && consumer->session->state == SESSION_STARTED;
	if (is_started && wire_get_uint(arguments, FLUSH_REQUEST_CLEAR_STATE))
		instances_clear_state(consumer->session);
	if (!is_started || !flush_start(consumer->session, request))
		reply_with_status(consumer, pending_reply, false);
}

static void start_tracing(void *state, struct span arguments, struct pending_reply pending_reply)
{
	(void)arguments;
	struct consumer_link *consumer = state;
	if (consumer->session)
		session_start(consumer->session);
	reply_with_status(consumer, pending_reply, true);
}

// The data sources must stay the same. With `changes_triggers`, clones are made by the new config,
// so the trigger mode and the number and total size of the buffers must stay too.
static bool can_change(const struct trace_config *old, const struct trace_config *new,
		       bool changes_triggers)
{
	if (new->source_count != old->source_count)
		return false;
	for (size_t i = 0; i < new->source_count; i++)
		if (!text_equal(new->sources[i].name, old->sources[i].name))
			return false;
	return !changes_triggers ||
	       (new->trigger_mode == old->trigger_mode &&new->buffer_bytes ==
		old->buffer_bytes &&new->message->n_buffers == old->message->n_buffers);
}

// The filters on producer names are taken from the new config. They can add instances, but stop
// none. With changes_triggers, so are the triggers and the clear period.
static void change_trace_config(void *state, struct span arguments,
				struct pending_reply pending_reply)
{
	struct consumer_link *consumer = state;
	struct session *session = consumer->session;
	AUTO_FREE struct trace_config *config = xmalloc(sizeof(*config));
	struct failure err;
	struct span bytes = wire_get_bytes(arguments, CHANGE_TRACE_CONFIG_REQUEST_TRACE_CONFIG);
	bool changes_triggers =
		wire_get_uint(arguments, CHANGE_TRACE_CONFIG_REQUEST_CHANGES_TRIGGERS);
	bool is_usable = trace_config_init(config, bytes, &err) == 0 && session &&
			 can_change(&session->config, config, changes_triggers);
	if (is_usable) {
		// The pending triggers point to rules that are being replaced.
		if (session->has_changed_triggers || changes_triggers) {
			clone_triggers_send_due(session);
			clone_triggers_cancel(session);
		}
		session->has_changed_triggers = changes_triggers;
		// Swap, so that the old config is freed below.
		struct trace_config *old = session->changed_config;
		session->changed_config = config;
		config = old;
		instances_match_all(session);
		periodic_schedule_clear(session);
	}
	if (config)
		trace_config_deinit(config);
	reply_with_status(consumer, pending_reply, is_usable);
}

static struct session *find_detached(const struct consumer_link *consumer, const char *key)
{
	FOR_EACH_LINKED(session, consumer->service->sessions)
		if (session->detach_key && session->uid == consumer->peer->uid &&
		    text_equal(session->detach_key, key))
			return session;
	return NULL;
}

static void detach(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct consumer_link *consumer = state;
	struct session *session = consumer->session;
	AUTO_FREE char *key = wire_get_string(arguments, DETACH_REQUEST_KEY);
	if (!session || session->state == SESSION_CLONED || find_detached(consumer, key)) {
		reply_with_status(consumer, pending_reply, false);
		return;
	}
	session_detach(session, TAKE_PTR(key));
	if (session->is_complete)
		session_complete(session); // which destroys it, now that it has no consumer
	reply_with_status(consumer, pending_reply, true);
}

static void attach(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct consumer_link *consumer = state;
	AUTO_FREE char *key = wire_get_string(arguments, ATTACH_REQUEST_KEY);
	struct session *session = find_detached(consumer, key);
	if (!session || consumer->session || consumer->clone_request) {
		reply_with_status(consumer, pending_reply, false);
		return;
	}
	free(TAKE_PTR(session->detach_key));
	session->consumer = consumer;
	consumer->session = session;
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_span(&reply, ATTACH_RESPONSE_TRACE_CONFIG, span_of(&session->config.bytes));
	peer_reply(consumer->peer, &pending_reply, span_of(&reply));
}

static void get_trace_stats(void *state, struct span arguments, struct pending_reply pending_reply)
{
	(void)arguments;
	struct consumer_link *consumer = state;
	if (!consumer->session) {
		reply_with_status(consumer, pending_reply, false);
		return;
	}
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	size_t begun = wire_begin(&reply, GET_TRACE_STATS_RESPONSE_TRACE_STATS);
	query_write_stats(consumer->session, true, &reply);
	wire_end(&reply, begun);
	peer_reply(consumer->peer, &pending_reply, span_of(&reply));
}

static void observe_events(void *state, struct span arguments, struct pending_reply pending_reply)
{
	uint64_t types = 0;
	FOR_EACH_NUMBERED(type, arguments, OBSERVE_EVENTS_REQUEST_EVENTS_TO_OBSERVE) {
		// Each type is one bit. The repeated field may come packed or not.
		types |= type->value;
		for (uint64_t packed; wire_take_varint(&type->bytes, &packed);)
			types |= packed;
	}
	events_subscribe(state, pending_reply, types);
}

static void query_service_state(void *state, struct span arguments,
				struct pending_reply pending_reply)
{
	query_send_state(state, pending_reply,
			 wire_get_uint(arguments, QUERY_SERVICE_STATE_REQUEST_SESSIONS_ONLY));
}

static void query_capabilities(void *state, struct span arguments,
			       struct pending_reply pending_reply)
{
	(void)arguments;
	static const uint32_t types[] = { OBSERVABLE_EVENTS_TYPE_DATA_SOURCES_INSTANCES,
					  OBSERVABLE_EVENTS_TYPE_ALL_DATA_SOURCES_STARTED,
					  OBSERVABLE_EVENTS_TYPE_CLONE_TRIGGER_HIT };
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	size_t begun = wire_begin(&reply, QUERY_CAPABILITIES_RESPONSE_CAPABILITIES);
	wire_uint(&reply, TRACING_SERVICE_CAPABILITIES_HAS_QUERY_CAPABILITIES, true);
	FOR_EACH(type, types, ARRAY_SIZE(types))
		wire_uint(&reply, TRACING_SERVICE_CAPABILITIES_OBSERVABLE_EVENTS, *type);
	wire_uint(&reply, TRACING_SERVICE_CAPABILITIES_HAS_TRACE_CONFIG_OUTPUT_PATH, true);
	wire_uint(&reply, TRACING_SERVICE_CAPABILITIES_HAS_CLONE_SESSION, true);
	wire_end(&reply, begun);
	peer_reply(((struct consumer_link *)state)->peer, &pending_reply, span_of(&reply));
}

// Upstream's service has retired this call too.
static void save_trace_for_bugreport(void *state, struct span arguments,
				     struct pending_reply pending_reply)
{
	(void)arguments;
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_uint(&reply, SAVE_TRACE_FOR_BUGREPORT_RESPONSE_SUCCESS, false);
	wire_string(&reply, SAVE_TRACE_FOR_BUGREPORT_RESPONSE_MSG, "use CloneSession");
	peer_reply(((struct consumer_link *)state)->peer, &pending_reply, span_of(&reply));
}

static void clone_session(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct consumer_link *consumer = state;
	clone_start(consumer, arguments, pending_reply, channel_take_fd(consumer->peer->channel));
}

static void *on_connect(void *context, struct peer *peer)
{
	struct consumer_link *consumer = xmalloc(sizeof(*consumer));
	*consumer = (struct consumer_link){ .service = context, .peer = peer };
	return consumer;
}

static void on_disconnect(void *state)
{
	struct consumer_link *consumer = state;
	flush_cancel_callbacks(consumer->service, consumer);
	clone_cancel(consumer);
	if (consumer->session)
		session_abandon(consumer->session);
	free(consumer);
}

static void on_drained(void *state)
{
	consumer_read_resume(state);
}

// In upstream's order, for clients that assume its ids.
static const struct port_method methods[] = {
	{ "EnableTracing", enable_tracing },
	{ "DisableTracing", disable_tracing },
	{ "ReadBuffers", read_buffers },
	{ "FreeBuffers", free_buffers },
	{ "Flush", flush },
	{ "StartTracing", start_tracing },
	{ "ChangeTraceConfig", change_trace_config },
	{ "Detach", detach },
	{ "Attach", attach },
	{ "GetTraceStats", get_trace_stats },
	{ "ObserveEvents", observe_events },
	{ "QueryServiceState", query_service_state },
	{ "QueryCapabilities", query_capabilities },
	{ "SaveTraceForBugreport", save_trace_for_bugreport },
	{ "CloneSession", clone_session },
};

const struct port consumer_calls = {
	.name = "ConsumerPort",
	.methods = methods,
	.method_count = ARRAY_SIZE(methods),
	.max_peers = MAX_CONSUMERS,
	.max_peers_per_user = MAX_CONSUMERS_PER_USER,
	.on_connect = on_connect,
	.on_disconnect = on_disconnect,
	.on_drained = on_drained,
};
