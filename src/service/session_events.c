#include "service/session_events.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "service/service_packets.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define STATE(name) CONCURRENT_SESSION_EVENT_STATE_##name
#define SOURCES(name) TRACING_SERVICE_EVENT_DATA_SOURCES_##name

enum {
	MAX_NAMED_SOURCES = 32
};

// Adds the subject's state to the listener's trace. As in a query, only root learns of other users'
// sessions.
static void tell(struct session *listener, const struct session *subject)
{
	static const uint8_t states[] = {
		[SESSION_CONFIGURED] = STATE(CONFIGURED),
		[SESSION_STARTED] = STATE(STARTED),
		[SESSION_STOPPING] = STATE(DISABLING_WAITING_STOP_ACKS),
		[SESSION_ENDED] = STATE(DISABLED),
		[SESSION_CLONED] = STATE(CLONED_READ_ONLY),
	};
	if (listener == subject || listener->state >= SESSION_ENDED ||
	    !trace_config_builtins(&listener->config)->enable_concurrent_session_events ||
	    (listener->uid != 0 && listener->uid != subject->uid))
		return;
	const char *name = or_empty(subject->config.message->unique_session_name);
	AUTO(buffer_deinit) struct buffer event = { 0 };
	wire_uint(&event, CONCURRENT_SESSION_EVENT_STATE, states[subject->state]);
	if (*name)
		wire_string(&event, CONCURRENT_SESSION_EVENT_SESSION_NAME, name);
	wire_uint(&event, CONCURRENT_SESSION_EVENT_SESSION_ID, subject->id);
	wire_int(&event, CONCURRENT_SESSION_EVENT_CONSUMER_UID, (int32_t)subject->uid);
	wire_uint(&event, CONCURRENT_SESSION_EVENT_NUM_DATA_SOURCES,
		  session_instance_count(subject));
	service_packets_add(listener, SERVICE_PACKET_SESSION, TRACE_PACKET_CONCURRENT_SESSION_EVENT,
			    span_of(&event), subject->state_since_ns);
}

void session_events_set_state(struct session *session, enum session_state state)
{
	session->state = state;
	session->state_since_ns = clock_boot_ns();
	FOR_EACH_LINKED(other, session->service->sessions)
		tell(other, session);
}

void session_events_introduce(struct session *session)
{
	session_events_set_state(session, SESSION_CONFIGURED);
	FOR_EACH_LINKED(other, session->service->sessions)
		tell(session, other);
}

static void tell_of_sources(struct session *session, enum service_packet_kind kind, uint32_t field,
			    bool (*is_slow)(const struct instance *))
{
	AUTO(buffer_deinit) struct buffer event = { 0 };
	size_t list = wire_begin(&event, field), count = 0;
	FOR_EACH_LINKED(instance, session->instances) {
		if (!is_slow(instance) || ++count > MAX_NAMED_SOURCES)
			continue;
		size_t begun = wire_begin(&event, SOURCES(DATA_SOURCE));
		wire_string(&event, SOURCES(DATA_SOURCE_PRODUCER_NAME), instance->producer->name);
		wire_string(&event, SOURCES(DATA_SOURCE_DATA_SOURCE_NAME),
			    instance->data_source->name);
		wire_end(&event, begun);
	}
	wire_end(&event, list);
	if (count && !trace_config_builtins(&session->config)->disable_service_events)
		service_packets_add(session, kind, TRACE_PACKET_SERVICE_EVENT, span_of(&event),
				    clock_boot_ns());
}

static bool is_starting(const struct instance *instance)
{
	return instance->state < INSTANCE_STARTED;
}

static bool is_late(const struct instance *instance)
{
	return instance->is_late;
}

void session_events_tell_slow_start(struct session *session)
{
	tell_of_sources(session, SERVICE_PACKET_LASTING,
			TRACING_SERVICE_EVENT_SLOW_STARTING_DATA_SOURCES, is_starting);
}

void session_events_tell_slow_flush(struct session *session, bool is_for_clone)
{
	tell_of_sources(session, is_for_clone ? SERVICE_PACKET_CLONE : SERVICE_PACKET_SLOW_FLUSH,
			TRACING_SERVICE_EVENT_LAST_FLUSH_SLOW_DATA_SOURCES, is_late);
}
