#include "service/flush.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "service/commands.h"
#include "service/commits.h"
#include "service/instances.h"
#include "service/service_packets.h"
#include "service/session_events.h"
#include "trace_numbers.h"

enum {
	DEFAULT_TIMEOUT_MS = 5000,
	// How often a clone's default timeout can begin anew. Our clients wait 60 s for a clone.
	MAX_EXTENSIONS = 8,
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
	bool began_at_stop;		// it is for a clone of a session that was stopping already
	unsigned extensions_left;
	uint64_t cpu_ns; // awaited_cpu_ns, when the timeout last began
	struct timer *timer;
	struct flush *next;
};

static bool awaits_end(const struct flush *flush)
{
	return flush->request.is_for_clone && flush->session->state == SESSION_STOPPING;
}

// True if the instance has yet to commit what the flush is for.
static bool is_awaited(const struct flush *flush, const struct instance *instance)
{
	return map_get(&flush->awaited, instance->producer->id) ||
	       (flush->began_at_stop && instance->state != INSTANCE_STOPPED);
}

// A sum that changes whenever a trusted producer that is awaited uses the CPU; 0 if there is none.
static uint64_t awaited_cpu_ns(const struct flush *flush)
{
	uint64_t sum = 0;
	FOR_EACH_LINKED(instance, flush->session->instances) {
		pid_t pid = instance->producer->peer->pid;
		clockid_t clock;
		if (is_awaited(flush, instance) && instance->producer->is_trusted && pid &&
		    clock_getcpuclockid(pid, &clock) == 0)
			sum += clock_ns(clock);
	}
	return sum;
}

// A flight recorder translates its events only for a clone. On a slow or overloaded board that can
// outlast the timeout, so a producer that is at work gets more time. True if the wait goes on.
static bool extend(struct flush *flush)
{
	if (!flush->extensions_left)
		return false;
	uint64_t before = flush->cpu_ns;
	flush->cpu_ns = awaited_cpu_ns(flush);
	if (!flush->cpu_ns || flush->cpu_ns == before)
		return false;
	flush->extensions_left--;
	flush->deadline_ms = uv_now(flush->session->service->loop) + DEFAULT_TIMEOUT_MS;
	timer_start_at(flush->timer, flush->deadline_ms);
	return true;
}

static void complete(struct flush *flush, bool session_is_alive, bool in_time)
{
	struct flush_request request = flush->request;
	struct flush_result result = {
		.session = flush->session,
		.session_is_alive = session_is_alive,
		.in_time = in_time,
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
	if (extend(flush))
		return;
	FOR_EACH_LINKED(producer, session->service->producers)
		if (map_get(&flush->awaited, producer->id))
			log_peer_warning("\"%s\" (pid %d) did not answer a flush in time",
					 producer->name, (int)producer->peer->pid);
	bool in_time = !flush->awaited.count;
	FOR_EACH_LINKED(instance, session->instances) {
		if (is_awaited(flush, instance)) {
			instance->is_late = true;
			in_time = false;
		}
	}
	service_packets_remove(&session->service_packets, SERVICE_PACKET_SLOW_FLUSH);
	if (!in_time && flush->request.flags != FLUSH_PERIODIC)
		session_events_tell_slow_flush(session, flush->request.is_for_clone);
	if (in_time)
		session->flushes_succeeded++;
	else
		session->flushes_failed++;
	commits_scrape_session(session);
	service_packets_add_event(session, SERVICE_PACKET_FLUSH,
				  TRACING_SERVICE_EVENT_ALL_DATA_SOURCES_FLUSHED);
	complete(flush, true, in_time);
}

static bool can_flush(const struct instance *instance)
{
	return instance_is_running(instance) &&
	       !instance_has_flag(instance, DATA_SOURCE_DESCRIPTOR_NO_FLUSH);
}

static void set_timer(struct flush *flush)
{
	if (!flush->awaited.count && !awaits_end(flush))
		timer_start(flush->timer, 0);
	else if (flush->trusted_count || awaits_end(flush))
		timer_start_at(flush->timer, flush->deadline_ms);
	else
		timer_start_at(flush->timer, flush->untrusted_deadline_ms);
}

static void set_deadlines(struct flush *flush)
{
	const Pb__TraceConfig *config = flush->session->config.message;
	uint32_t timeout_ms =
		flush->request.timeout_ms ? flush->request.timeout_ms : config->flush_timeout_ms;
	if (!timeout_ms && flush->request.is_for_clone) {
		flush->extensions_left = MAX_EXTENSIONS;
		flush->cpu_ns = awaited_cpu_ns(flush);
	}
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
	flush->began_at_stop = awaits_end(flush);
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
		complete(flush, false, false);
}
