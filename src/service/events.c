#include "service/events.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	// Past this backlog, events about instances are dropped. Producers cause them, and must not
	// be able to end a consumer's connection by making its backlog overflow.
	MAX_BACKLOG_FOR_INSTANCES = 256 << 10
};

static void send_events(const struct session *session, uint64_t type, const struct buffer *events)
{
	struct consumer_link *consumer = session->consumer;
	if (!consumer || !(consumer->observed & type))
		return;
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_span(&reply, OBSERVE_EVENTS_RESPONSE_EVENTS, span_of(events));
	peer_stream(consumer->peer, &consumer->events, span_of(&reply), -1);
}

void events_send_instance(const struct instance *instance)
{
	const struct consumer_link *consumer = instance->session->consumer;
	if (instance->state == INSTANCE_STARTING || instance->state == INSTANCE_STOPPING)
		return;
	if (!consumer || channel_backlog(consumer->peer->channel) > MAX_BACKLOG_FOR_INSTANCES)
		return;
	AUTO(buffer_deinit) struct buffer events = { 0 };
	size_t begun = wire_begin(&events, OBSERVABLE_EVENTS_INSTANCE_STATE_CHANGES);
#define FIELD(name) OBSERVABLE_EVENTS_DATA_SOURCE_INSTANCE_STATE_##name
	wire_string(&events, FIELD(CHANGE_PRODUCER_NAME), instance->producer->name);
	wire_string(&events, FIELD(CHANGE_DATA_SOURCE_NAME), instance->data_source->name);
	wire_uint(&events, FIELD(CHANGE_STATE),
		  instance->state == INSTANCE_STARTED ? FIELD(STARTED) : FIELD(STOPPED));
#undef FIELD
	wire_end(&events, begun);
	send_events(instance->session, OBSERVABLE_EVENTS_TYPE_DATA_SOURCES_INSTANCES, &events);
}

void events_send_all_started(const struct session *session)
{
	AUTO(buffer_deinit) struct buffer events = { 0 };
	wire_uint(&events, OBSERVABLE_EVENTS_ALL_DATA_SOURCES_STARTED, true);
	send_events(session, OBSERVABLE_EVENTS_TYPE_ALL_DATA_SOURCES_STARTED, &events);
}

void events_send_clone_trigger(const struct session *session, struct span hit)
{
	AUTO(buffer_deinit) struct buffer events = { 0 };
	wire_span(&events, OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT, hit);
	send_events(session, OBSERVABLE_EVENTS_TYPE_CLONE_TRIGGER_HIT, &events);
}

void events_count_data(const struct session_buffer *buffer, size_t size)
{
	struct consumer_link *consumer = buffer->session->consumer;
	if (!consumer || !consumer->bytes_to_announce)
		return;
	consumer->bytes_to_announce -= MIN(consumer->bytes_to_announce, size);
	if (consumer->bytes_to_announce &&
	    trace_buffer_used(buffer->data) < trace_buffer_stats(buffer->data)->size / 8)
		return;
	consumer->bytes_to_announce = 0;
	AUTO(buffer_deinit) struct buffer events = { 0 };
	wire_uint(&events, OBSERVABLE_EVENTS_HAS_MORE_DATA, true);
	send_events(buffer->session, UINT64_MAX, &events);
}

void events_subscribe(struct consumer_link *consumer, struct pending_reply pending_reply,
		      uint64_t types)
{
	peer_reply(consumer->peer, &consumer->events, NO_BYTES);
	consumer->events = pending_reply;
	consumer->observed = types;
	if (!types)
		peer_reply(consumer->peer, &consumer->events, NO_BYTES);
	if (!consumer->session)
		return;
	FOR_EACH_LINKED(instance, consumer->session->instances)
		events_send_instance(instance);
	if (consumer->session->all_started)
		events_send_all_started(consumer->session);
}
