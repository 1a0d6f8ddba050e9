#include "service/session.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "service/admission.h"
#include "service/clone_triggers.h"
#include "service/commits.h"
#include "service/consumer_read.h"
#include "service/consumer_replies.h"
#include "service/events.h"
#include "service/flush.h"
#include "service/held_clone.h"
#include "service/instances.h"
#include "service/periodic.h"
#include "service/service_packets.h"
#include "service/session_events.h"
#include "service/session_file.h"
#include "trace_numbers.h"

enum {
	DEFAULT_STOP_TIMEOUT_MS = 5000,
	SLOW_START_MS = 20000,
};

void session_complete(struct session *session)
{
	struct consumer_link *consumer = session->consumer;
	session->is_complete = true;
	if (!consumer)
		session_destroy(session, NULL);
	else if (session->state == SESSION_CLONED)
		consumer_reply_clone(consumer, session->error.message);
	else
		consumer_reply_enable(consumer->peer, &consumer->enable_reply,
				      session->error.message);
}

// All data sources have stopped, or the time for that is over.
static void on_stopped(void *context)
{
	struct session *session = context;
	FOR_EACH_LINKED(instance, session->instances)
		if (instance->state != INSTANCE_STOPPED)
			log_peer_warning("%s of \"%s\" (pid %d) did not stop in time",
					 instance->data_source->name, instance->producer->name,
					 (int)instance->producer->peer->pid);
	commits_scrape_session(session);
	clone_triggers_send_due(session);
	session_events_set_state(session, SESSION_ENDED);
	flush_notice_end(session);
	service_packets_add_clocks(session);
	service_packets_add_event(session, SERVICE_PACKET_LASTING,
				  TRACING_SERVICE_EVENT_TRACING_DISABLED);
	if (session->file)
		session_file_finish(session);
	else
		session_complete(session);
}

// Ends the wait for the data sources if all have stopped, and applies untrusted_timeout_ms if only
// untrusted ones are left. Going through the timer keeps the session alive for our callers.
static void shorten_stop_timer(struct session *session)
{
	uint32_t untrusted_ms = session->config.message->untrusted_timeout_ms;
	if (instances_all_are(session, INSTANCE_STOPPED))
		timer_start(session->stop_timer, 0);
	else if (untrusted_ms && instances_trusted_are(session, INSTANCE_STOPPED))
		timer_start_at(session->stop_timer,
			       session->stop_ms + MIN(untrusted_ms, session->stop_timeout_ms));
}

static bool has_started(const struct session *session)
{
	// With untrusted_timeout_ms, untrusted producers cannot delay the start at all.
	if (session->config.message->untrusted_timeout_ms)
		return instances_trusted_are(session, INSTANCE_STARTED);
	return instances_all_are(session, INSTANCE_STARTED);
}

void session_check_instances(struct session *session)
{
	if (session->state == SESSION_STOPPING)
		shorten_stop_timer(session);
	if (session->state == SESSION_STARTED && !session->all_started && has_started(session)) {
		session->all_started = true;
		timer_stop(session->slow_timer);
		session->recording_since_ms = clock_boot_ns() / NS_PER_MS;
		service_packets_add_event(session, SERVICE_PACKET_LASTING,
					  TRACING_SERVICE_EVENT_ALL_DATA_SOURCES_STARTED);
		events_send_all_started(session);
	}
}

void session_stop(struct session *session)
{
	if (session->state > SESSION_STARTED)
		return;
	session_events_set_state(session, SESSION_STOPPING);
	session->stop_ms = uv_now(session->service->loop);
	timer_stop(session->end_timer);
	timer_stop(session->slow_timer);
	periodic_stop(session);
	timer_start(session->stop_timer, session->stop_timeout_ms);
	instances_stop(session);
	session_check_instances(session);
}

static void on_final_flush(const struct flush_result *result)
{
	result->session->final_flush_outcome = result->in_time ? TRACE_STATS_FINAL_FLUSH_SUCCEEDED
							       : TRACE_STATS_FINAL_FLUSH_FAILED;
	if (result->session_is_alive)
		session_stop(result->session);
}

static void on_end(void *context)
{
	struct session *session = context;
	const struct flush_request request = { .flags = FLUSH_FOR_STOP, .done = on_final_flush };
	if (session->state == SESSION_STARTED && flush_start(session, request))
		return;
	session_stop(session);
}

void session_stop_after(struct session *session, uint32_t delay_ms)
{
	if (session->state <= SESSION_STARTED)
		timer_start(session->end_timer, delay_ms);
}

static void on_slow_start(void *context)
{
	session_events_tell_slow_start(context);
}

void session_start(struct session *session)
{
	if (session->state != SESSION_CONFIGURED)
		return;
	session_events_set_state(session, SESSION_STARTED);
	session->start_realtime_ns = clock_ns(CLOCK_REALTIME);
	session->start_ms = uv_now(session->service->loop);
	session->recording_since_ms = clock_boot_ns() / NS_PER_MS;
	// These come before any start command, because Perfetto's importer drops the ftrace events
	// from before the time of TRACING_STARTED.
	service_packets_add_clocks(session);
	service_packets_add_event(session, SERVICE_PACKET_LASTING,
				  TRACING_SERVICE_EVENT_TRACING_STARTED);

	timer_stop(session->end_timer);
	if (session->duration_ms && session->config.message->prefer_suspend_clock_for_duration)
		timer_start_counting_suspend(session->end_timer, session->duration_ms);
	else if (session->duration_ms)
		session_stop_after(session, session->duration_ms);
	timer_start(session->slow_timer, SLOW_START_MS);
	periodic_start(session);
	instances_start(session);
	session_check_instances(session);
}

struct session *session_create(struct consumer_link *consumer, struct trace_config *config)
{
	struct service *service = consumer->service;
	uint32_t stop_timeout_ms = config->message->data_source_stop_timeout_ms;
	struct session *session = xmalloc(sizeof(*session));
	*session = (struct session){
		.service = service,
		.id = ++service->last_session_id,
		.uid = consumer->peer->uid,
		.consumer = consumer,
		.config = *config,
		.duration_ms = config->message->duration_ms,
		.stop_timeout_ms = stop_timeout_ms ? stop_timeout_ms : DEFAULT_STOP_TIMEOUT_MS,
		.end_timer = loop_timer_create(service->loop, on_end, session),
		.stop_timer = loop_timer_create(service->loop, on_stopped, session),
		.slow_timer = loop_timer_create(service->loop, on_slow_start, session),
		.compression = trace_config_compression(span_of(&config->bytes)),
		.buffers = xcalloc(config->message->n_buffers, sizeof(struct session_buffer)),
		.last_sequence_id = SERVICE_SEQUENCE_ID,
	};
	*config = (struct trace_config){ 0 };
	struct failure err;
	if (compression_prepare(session->compression, &err) < 0) {
		log_peer_warning("a session's trace is not compressed: %s", err.message);
		session->compression.codec = CODEC_NONE;
	}
	periodic_init(session);
	random_uuid(&session->uuid_msb, &session->uuid_lsb);
	struct session **end = &service->sessions;
	while (*end)
		end = &(*end)->next;
	*end = session;
	consumer->session = session;
	return session;
}

static bool buffer_id_is_taken(const struct service *service, uint16_t id)
{
	FOR_EACH_LINKED(session, service->sessions)
		FOR_EACH(buffer, session->buffers, session->buffer_count)
			if (buffer->id == id)
				return true;
	return false;
}

// Ids are used in rotation, so that a late chunk of an old session cannot land in a new one. The
// limits on sessions and their buffers leave most ids free.
static uint16_t next_buffer_id(struct service *service)
{
	do
		service->last_buffer_id++;
	while (!service->last_buffer_id || buffer_id_is_taken(service, service->last_buffer_id));
	return service->last_buffer_id;
}

static void add_buffers(struct session *session)
{
	FOR_EACH(config, session->config.message->buffers, session->config.message->n_buffers) {
		uint16_t id = next_buffer_id(session->service);
		bool discards = (int)(*config)->fill_policy == TRACE_CONFIG_BUFFER_CONFIG_DISCARD;
		struct trace_buffer *data = trace_buffer_create(
			(uint64_t)(*config)->size_kb * 1024, discards, &session->last_sequence_id);
		session->buffers[session->buffer_count++] =
			(struct session_buffer){ .id = id, .data = data, .session = session };
	}
	session->charged_bytes = session->config.buffer_bytes;
}

static bool is_writing_file(const struct session *session)
{
	return session->file && !session->is_complete;
}

// Ends a session in favour of one with a higher exclusive_prio. A file still gets what has been
// recorded, and the consumer is told when that is written.
static void displace(struct session *session)
{
	static const char reason[] = "ended by a session with a higher exclusive_prio";
	if (!is_writing_file(session)) {
		session_destroy(session, reason);
	} else if (session->state <= SESSION_STARTED) {
		failure_set(&session->error, 0, "%s", reason);
		session_stop(session);
	}
}

// Applies the parts of a config that reach beyond its own session.
static void apply_to_service(struct session *session)
{
	const Pb__TraceConfig *config = session->config.message;
	if (config->lockdown_mode)
		session->service->lockdown =
			(int)config->lockdown_mode == TRACE_CONFIG_LOCKDOWN_SET;
	if (!config->exclusive_prio)
		return;
	// A held clone is spared: it records nothing, and may hold a crash that is yet to be saved.
	FOR_EACH_LINKED(other, session->service->sessions)
		if (other != session && !other->held)
			displace(other);
}

// A file that is full or has failed stops a session that still runs.
static void on_file_done(struct session *session)
{
	if (session->state == SESSION_ENDED)
		session_complete(session);
	else
		session_stop(session);
}

// A session that waits for a start trigger ends if none comes within trigger_timeout_ms. In the
// other trigger modes, that timeout takes the place of duration_ms.
static void apply_trigger_timeout(struct session *session)
{
	if (!session->config.trigger_mode)
		return;
	uint32_t timeout_ms = session->config.message->trigger_config->trigger_timeout_ms;
	if (timeout_ms == TRIGGER_TIMEOUT_NEVER)
		return;
	if (session->config.trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_START_TRACING)
		session_stop_after(session, timeout_ms);
	else
		session->duration_ms = timeout_ms;
}

int session_enable(struct consumer_link *consumer, struct span bytes, int fd, struct failure *err)
{
	AUTO_CLOSE int file_fd = fd;
	AUTO(trace_config_deinit) struct trace_config config;
	if (trace_config_init(&config, bytes, err) < 0 ||
	    admission_check(consumer->service, consumer->peer, &config, err) < 0)
		return -EINVAL;
	struct session *session = session_create(consumer, &config);
	const Pb__TraceConfig *message = session->config.message;
	if (priority_boost_begin(&session->boost, message->priority_boost, err) < 0 ||
	    (message->write_into_file &&
	     session_file_open(session, take_fd(&file_fd), on_file_done, err) < 0)) {
		session_destroy(session, NULL);
		return -EINVAL;
	}
	if (message->trace_uuid_msb || message->trace_uuid_lsb) {
		session->uuid_msb = (uint64_t)message->trace_uuid_msb;
		session->uuid_lsb = (uint64_t)message->trace_uuid_lsb;
	}
	apply_to_service(session);
	add_buffers(session);
	instances_match_all(session);
	session_events_introduce(session);
	apply_trigger_timeout(session);
	if (!message->deferred_start &&
	    session->config.trigger_mode != TRACE_CONFIG_TRIGGER_CONFIG_START_TRACING)
		session_start(session);
	return 0;
}

void session_detach(struct session *session, char *key)
{
	struct consumer_link *consumer = TAKE_PTR(session->consumer);
	session->detach_key = key;
	consumer_read_cancel(consumer);
	consumer->session = NULL;
}

// Answers the calls that wait for the session, and parts it from its consumer, if it has one.
static void release_consumer(struct session *session, const char *error)
{
	struct consumer_link *consumer = session->consumer;
	if (!consumer)
		return;
	consumer_reply_enable(consumer->peer, &consumer->enable_reply, or_empty(error));
	if (session->state == SESSION_CLONED)
		consumer_reply_clone(consumer, error ? error : "the clone was freed");
	session_detach(session, NULL);
}

void session_abandon(struct session *session)
{
	if (is_writing_file(session)) {
		release_consumer(session, "the session was freed before its file was complete");
		session_stop_after(session, 0);
	} else {
		session_destroy(session, NULL);
	}
}

void session_destroy(struct session *session, const char *error)
{
	release_consumer(session, error);
	if (session->state_since_ns && session->state < SESSION_ENDED)
		session_events_set_state(session, SESSION_ENDED);
	instances_stop(session);
	instances_free(session);
	flush_abort_all(session);
	clone_triggers_cancel(session);
	session_file_close(session);
	held_clone_destroy(session);
	FOR_EACH(buffer, session->buffers, session->buffer_count) {
		FOR_EACH_LINKED(producer, session->service->producers)
			map_remove(&producer->buffers, buffer->id);
		trace_buffer_destroy(buffer->data);
	}
	loop_timer_destroy(session->end_timer);
	loop_timer_destroy(session->stop_timer);
	loop_timer_destroy(session->slow_timer);
	priority_boost_end(&session->boost);
	periodic_deinit(session);
	service_packets_deinit(&session->service_packets);
	trace_config_deinit(&session->config);
	if (session->changed_config)
		trace_config_deinit(session->changed_config);
	UNLINK(session->service->sessions, session);
	free(session->changed_config);
	buffer_deinit(&session->source_states);
	free(session->detach_key);
	free(session->buffers);
	free(session);
	memory_release(); // or the C library would keep the freed chunks
}
