#include "service/clone_triggers.h"

#include "base/clock.h"
#include "service/events.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	BUSY_CONSUMER_RETRY_MS = 100
};

struct pending_trigger {
	struct session *session;
	const trigger_rule *rule;
	bool is_trusted; // the producer that activated it
	uint64_t due_ms;
	struct buffer hit; // a CloneTriggerHit
	struct timer *timer;
	struct pending_trigger *next;
};

static void drop_pending(struct pending_trigger *pending)
{
	UNLINK(pending->session->pending_triggers, pending);
	loop_timer_destroy(pending->timer);
	buffer_deinit(&pending->hit);
	free(pending);
}

static void send_pending(struct pending_trigger *pending)
{
	events_send_clone_trigger(pending->session, span_of(&pending->hit));
	drop_pending(pending);
}

static void on_delay_over(void *context)
{
	struct pending_trigger *pending = context;
	const struct consumer_link *consumer = pending->session->consumer;
	// While the trigger stays pending it absorbs repeats, which would otherwise pile up in the
	// backlog of a consumer that is not reading.
	if (consumer && channel_backlog(consumer->peer->channel))
		timer_start(pending->timer, BUSY_CONSUMER_RETRY_MS);
	else
		send_pending(pending);
}

void clone_triggers_add(struct session *session, const trigger_rule *rule,
			const struct producer_link *producer)
{
	FOR_EACH_LINKED(pending, session->pending_triggers)
		if (pending->rule == rule && pending->is_trusted == producer->is_trusted)
			return;
	struct pending_trigger *pending = xmalloc(sizeof(*pending));
	*pending = (struct pending_trigger){
		.session = session,
		.rule = rule,
		.is_trusted = producer->is_trusted,
		.due_ms = uv_now(session->service->loop) + rule->stop_delay_ms,
		.timer = loop_timer_create(session->service->loop, on_delay_over, pending),
		.next = session->pending_triggers,
	};
	session->pending_triggers = pending;
#define FIELD(name) OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_##name
	wire_uint(&pending->hit, FIELD(TRACING_SESSION_ID), session->id);
	wire_string(&pending->hit, FIELD(TRIGGER_NAME), or_empty(rule->name));
	wire_string(&pending->hit, FIELD(PRODUCER_NAME), producer->name);
	wire_uint(&pending->hit, FIELD(PRODUCER_UID), producer->peer->uid);
	wire_uint(&pending->hit, FIELD(BOOT_TIME_NS), clock_boot_ns());
	wire_uint(&pending->hit, FIELD(TRIGGER_DELAY_MS), rule->stop_delay_ms);
	wire_uint(&pending->hit, FIELD(IS_TRUSTED), producer->is_trusted);
	wire_uint(&pending->hit, FIELD(IS_KERNEL_EVENT), rule->kernel_event_only != 0);
#undef FIELD
	timer_start(pending->timer, rule->stop_delay_ms);
}

void clone_triggers_send_due(struct session *session)
{
	FOR_EACH_LINKED(pending, session->pending_triggers)
		if (pending->due_ms <= uv_now(session->service->loop))
			send_pending(pending);
}

void clone_triggers_cancel(struct session *session)
{
	FOR_EACH_LINKED(pending, session->pending_triggers)
		drop_pending(pending);
}
