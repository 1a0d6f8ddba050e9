#include "service/periodic.h"

#include "service/flush.h"
#include "service/instances.h"
#include "service/session_file.h"
#include "trace_numbers.h"

enum {
	DEFAULT_WRITE_PERIOD_MS = 5000,
	MIN_WRITE_PERIOD_MS = 100,
	// The least time between the flushes before writes, if write_flush_mode leaves it to us.
	AUTO_FLUSH_PERIOD_MS = 5000,
};

static void on_flush_period(void *context)
{
	struct session *session = context;
	// Skip this flush while another is waiting, or they would pile up behind a slow producer.
	if (!session->flushes)
		flush_start(session, (struct flush_request){ .flags = FLUSH_PERIODIC });
	timer_start_aligned(session->periodic.flush_timer,
			    session->config.message->flush_period_ms);
}

static uint32_t clear_period_ms(const struct session *session)
{
	const Pb__TraceConfig__IncrementalStateConfig *config =
		session_latest_config(session)->message->incremental_state_config;
	return config ? config->clear_period_ms : 0;
}

void periodic_schedule_clear(struct session *session)
{
	if (session->state == SESSION_STARTED && clear_period_ms(session))
		timer_start_aligned(session->periodic.clear_timer, clear_period_ms(session));
}

static void on_clear_period(void *context)
{
	instances_clear_state(context);
	periodic_schedule_clear(context);
}

static uint32_t write_period_ms(const struct session *session)
{
	uint32_t asked_ms = session->config.message->file_write_period_ms;
	return asked_ms ? MAX(asked_ms, MIN_WRITE_PERIOD_MS) : DEFAULT_WRITE_PERIOD_MS;
}

static bool should_flush_before_write(const struct session *session, uint64_t now_ms)
{
	int mode = (int)session->config.message->write_flush_mode;
	if (mode == TRACE_CONFIG_WRITE_FLUSH_ENABLED)
		return true;
	if (mode == TRACE_CONFIG_WRITE_FLUSH_DISABLED)
		return false;
	return now_ms - session->periodic.write_flush_ms >= AUTO_FLUSH_PERIOD_MS;
}

static void on_flushed_for_write(const struct flush_result *result)
{
	if (result->session_is_alive)
		session_file_drain(result->session);
}

static void on_write_period(void *context)
{
	struct session *session = context;
	timer_start(session->periodic.write_timer, write_period_ms(session));
	uint64_t now_ms = uv_now(session->service->loop);
	if (should_flush_before_write(session, now_ms)) {
		session->periodic.write_flush_ms = now_ms;
		struct flush_request request = { .flags = FLUSH_PERIODIC,
						 .done = on_flushed_for_write };
		if (flush_start(session, request))
			return;
	}
	session_file_drain(session);
}

void periodic_init(struct session *session)
{
	uv_loop_t *loop = session->service->loop;
	session->periodic.flush_timer = loop_timer_create(loop, on_flush_period, session);
	session->periodic.clear_timer = loop_timer_create(loop, on_clear_period, session);
	session->periodic.write_timer = loop_timer_create(loop, on_write_period, session);
}

void periodic_deinit(struct session *session)
{
	loop_timer_destroy(session->periodic.flush_timer);
	loop_timer_destroy(session->periodic.clear_timer);
	loop_timer_destroy(session->periodic.write_timer);
}

void periodic_start(struct session *session)
{
	struct periodic *periodic = &session->periodic;
	if (session->config.message->flush_period_ms)
		timer_start(periodic->flush_timer, session->config.message->flush_period_ms);
	if (clear_period_ms(session))
		timer_start(periodic->clear_timer, clear_period_ms(session));
	if (session->file) {
		periodic->write_flush_ms = uv_now(session->service->loop);
		timer_start(periodic->write_timer, write_period_ms(session));
	}
}

void periodic_stop(struct session *session)
{
	timer_stop(session->periodic.flush_timer);
	timer_stop(session->periodic.clear_timer);
	timer_stop(session->periodic.write_timer);
}
