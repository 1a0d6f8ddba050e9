#include "service/clone_triggers.h"

#include "base/clock.h"
#include "service/events.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	BUSY_CONSUMER_RETRY_MS = 100,
	MAX_PENDING_CAUSES = 16, // of one trigger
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
			const struct producer_link *producer, struct span cause)
{
	size_t count = 0;
	struct pending_trigger **end = &session->pending_triggers;
	for (; *end; end = &(*end)->next)
		count += (*end)->rule == rule && (*end)->is_trusted == producer->is_trusted;
	if (count >= (cause.size ? MAX_PENDING_CAUSES : 1))
		return;
	struct pending_trigger *pending = xmalloc(sizeof(*pending));
	*pending = (struct pending_trigger){
		.session = session,
		.rule = rule,
		.is_trusted = producer->is_trusted,
		.due_ms = uv_now(session->service->loop) + rule->stop_delay_ms,
		.timer = loop_timer_create(session->service->loop, on_delay_over, pending),
	};
	*end = pending;
#define FIELD(name) OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_##name
	wire_uint(&pending->hit, FIELD(TRACING_SESSION_ID), session->id);
	wire_string(&pending->hit, FIELD(TRIGGER_NAME), or_empty(rule->name));
	wire_string(&pending->hit, FIELD(PRODUCER_NAME), producer->name);
	wire_uint(&pending->hit, FIELD(PRODUCER_UID), producer->peer->uid);
	wire_uint(&pending->hit, FIELD(BOOT_TIME_NS), clock_boot_ns());
	wire_uint(&pending->hit, FIELD(TRIGGER_DELAY_MS), rule->stop_delay_ms);
	wire_uint(&pending->hit, FIELD(IS_TRUSTED), producer->is_trusted);
	wire_uint(&pending->hit, FIELD(IS_KERNEL_EVENT), rule->kernel_event_only != 0);
	if (cause.size)
		wire_span(&pending->hit, FIELD(CAUSE), cause);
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
