#include "service/flush.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "service/commands.h"
#include "service/commits.h"
#include "service/instances.h"
#include "service/service_packets.h"
#include "service/session_events.h"
#include "trace_numbers.h"

enum {
	DEFAULT_TIMEOUT_MS = 5000,
	MAX_WAITING = 1000,
};

struct flush {
	uint64_t id;
	struct session *session;
	struct flush_request request;
	struct map awaited;   // the set of the ids of the producers that have yet to acknowledge
	size_t trusted_count; // how many of those are trusted
	uint64_t deadline_ms;
	uint64_t untrusted_deadline_ms; // applies once only untrusted producers are awaited
	struct timer *timer;
	struct flush *next;
};

static void complete(struct flush *flush, bool session_is_alive)
{
	struct flush_request request = flush->request;
	struct flush_result result = {
		.session = flush->session,
		.session_is_alive = session_is_alive,
		.in_time = session_is_alive && !flush->awaited.count,
		.context = request.context,
		.pending_reply = request.pending_reply,
	};
	UNLINK(flush->session->flushes, flush);
	loop_timer_destroy(flush->timer);
	map_deinit(&flush->awaited);
	free(flush);
	if (request.done)
		request.done(&result);
}

// A flush that succeeds ends here too, so that `done` never runs inside a producer's call.
static void on_timer(void *context)
{
	struct flush *flush = context;
	struct session *session = flush->session;
	FOR_EACH_LINKED(producer, session->service->producers)
		if (map_get(&flush->awaited, producer->id))
			log_peer_warning("\"%s\" (pid %d) did not answer a flush in time",
					 producer->name, (int)producer->peer->pid);
	FOR_EACH_LINKED(instance, session->instances)
		if (map_get(&flush->awaited, instance->producer->id))
			instance->is_late = true;
	service_packets_remove(&session->service_packets, SERVICE_PACKET_SLOW_FLUSH);
	if (flush->awaited.count && flush->request.flags != FLUSH_PERIODIC)
		session_events_tell_slow_flush(session, flush->request.is_for_clone);
	if (flush->awaited.count)
		session->flushes_failed++;
	else
		session->flushes_succeeded++;
	commits_scrape_session(session);
	service_packets_add_event(session, SERVICE_PACKET_FLUSH,
				  TRACING_SERVICE_EVENT_ALL_DATA_SOURCES_FLUSHED);
	complete(flush, true);
}

static bool can_flush(const struct instance *instance)
{
	return instance_is_running(instance) &&
	       !instance_has_flag(instance, DATA_SOURCE_DESCRIPTOR_NO_FLUSH);
}

static void set_timer(struct flush *flush)
{
	bool awaits_end = flush->request.is_for_clone && flush->session->state == SESSION_STOPPING;
	if (!flush->awaited.count && !awaits_end)
		timer_start(flush->timer, 0);
	else if (flush->trusted_count || awaits_end)
		timer_start_at(flush->timer, flush->deadline_ms);
	else
		timer_start_at(flush->timer, flush->untrusted_deadline_ms);
}

static void set_deadlines(struct flush *flush)
{
	const Pb__TraceConfig *config = flush->session->config.message;
	uint32_t timeout_ms =
		flush->request.timeout_ms ? flush->request.timeout_ms : config->flush_timeout_ms;
	if (!timeout_ms)
		timeout_ms = DEFAULT_TIMEOUT_MS;
	uint64_t now_ms = uv_now(flush->session->service->loop);
	flush->deadline_ms = flush->untrusted_deadline_ms = now_ms + timeout_ms;
	if (config->untrusted_timeout_ms)
		flush->untrusted_deadline_ms =
			now_ms + MIN(timeout_ms, config->untrusted_timeout_ms);
}

bool flush_start(struct session *session, struct flush_request request)
{
	size_t waiting = 0;
	struct flush **end = &session->flushes;
	for (; *end; end = &(*end)->next)
		waiting++;
	if (waiting == MAX_WAITING)
		return false;

	struct service *service = session->service;
	struct flush *flush = xmalloc(sizeof(*flush));
	*end = flush;
	*flush = (struct flush){ .id = ++service->last_flush_id,
				 .session = session,
				 .request = request,
				 .timer = loop_timer_create(service->loop, on_timer, flush) };
	session->flushes_requested++;
	service_packets_add_event(session, SERVICE_PACKET_FLUSH,
				  TRACING_SERVICE_EVENT_FLUSH_STARTED);
	FOR_EACH_LINKED(producer, service->producers) {
		if (commands_flush(producer, session, can_flush, flush->id, request.flags)) {
			map_set(&flush->awaited, producer->id, true);
			if (producer->is_trusted)
				flush->trusted_count++;
		}
	}
	set_deadlines(flush);
	set_timer(flush);
	return true;
}

void flush_acknowledge(struct producer_link *producer, uint64_t id)
{
	FOR_EACH_LINKED(session, producer->service->sessions) {
		FOR_EACH_LINKED(flush, session->flushes) {
			if (flush->id > id || !map_get(&flush->awaited, producer->id))
				continue;
			map_remove(&flush->awaited, producer->id);
			if (producer->is_trusted)
				flush->trusted_count--;
			FOR_EACH_LINKED(instance, session->instances)
				if (instance->producer == producer)
					instance->is_late = false;
			set_timer(flush);
		}
	}
}

void flush_notice_end(struct session *session)
{
	FOR_EACH_LINKED(flush, session->flushes)
		set_timer(flush);
}

void flush_cancel_callbacks(struct service *service, const void *context)
{
	FOR_EACH_LINKED(session, service->sessions)
		FOR_EACH_LINKED(flush, session->flushes)
			if (flush->request.context == context)
				flush->request.done = NULL;
}

void flush_abort_all(struct session *session)
{
	FOR_EACH_LINKED(flush, session->flushes)
		complete(flush, false);
}
