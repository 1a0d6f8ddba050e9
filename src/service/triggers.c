#include "service/triggers.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/text.h"
#include "config/name_pattern.h"
#include "service/clone_triggers.h"
#include "service/service_packets.h"
#include "service/session.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define DAY_NS (NS_PER_S * 24 * 3600)

enum {
	MAX_HISTORY = 10000,
};

// An activation, kept only for triggers that have a max_per_24_h.
struct past_trigger {
	char *name;
	uint64_t boot_ns;
};

static void add_trigger_packet(struct session *session, const trigger_rule *rule,
			       const struct producer_link *producer, struct span cause)
{
	if (trace_config_builtins(&session->config)->disable_trace_config)
		return;
	AUTO(buffer_deinit) struct buffer message = { 0 };
	wire_string(&message, TRIGGER_TRIGGER_NAME, or_empty(rule->name));
	wire_string(&message, TRIGGER_PRODUCER_NAME, producer->name);
	wire_int(&message, TRIGGER_TRUSTED_PRODUCER_UID, (int32_t)producer->peer->uid);
	wire_uint(&message, TRIGGER_STOP_DELAY_MS, rule->stop_delay_ms);
	if (cause.size)
		wire_span(&message, TRIGGER_CAUSE, cause);
	service_packets_add(session, SERVICE_PACKET_TRIGGER, TRACE_PACKET_TRIGGER,
			    span_of(&message), clock_boot_ns());
}

static void apply_trigger(struct session *session, const trigger_rule *rule,
			  const struct producer_link *producer, struct span cause)
{
	add_trigger_packet(session, rule, producer, cause);
	if (session->config.trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT) {
		clone_triggers_add(session, rule, producer, cause);
	} else if (!session->was_triggered) { // only the first trigger starts or stops a session
		if (session->config.trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_STOP_TRACING) {
			session_stop_after(session, rule->stop_delay_ms);
		} else {
			session->duration_ms = rule->stop_delay_ms;
			session_start(session);
		}
	}
	session->was_triggered = true;
}

static size_t count_in_last_day(const struct service *service, const char *name)
{
	size_t count = 0;
	uint64_t now_ns = clock_boot_ns();
	FOR_EACH(past, service->past_triggers, service->past_trigger_count)
		if (now_ns - past->boot_ns < DAY_NS && text_equal(past->name, name))
			count++;
	return count;
}

static void add_to_history(struct service *service, const char *name)
{
	if (service->past_trigger_count == MAX_HISTORY) {
		free(service->past_triggers[0].name);
		memmove(service->past_triggers, service->past_triggers + 1,
			--service->past_trigger_count * sizeof(struct past_trigger));
	}
	*APPEND(service->past_triggers, service->past_trigger_count) =
		(struct past_trigger){ xstrdup(name), clock_boot_ns() };
}

static bool is_skipped(const trigger_rule *rule, const struct producer_link *producer)
{
	const char *pattern = or_empty(rule->producer_name_regex);
	if (*pattern && !name_pattern_matches(pattern, producer->name))
		return true;
	uint32_t random;
	random_fill(&random, sizeof(random));
	if (random / 0x1p32 < rule->skip_probability) // the quotient is uniform in [0, 1)
		return true;
	return rule->max_per_24_h &&
	       count_in_last_day(producer->service, or_empty(rule->name)) >= rule->max_per_24_h;
}

static bool may_activate(const struct session *session, const trigger_rule *rule,
			 bool is_own_kernel_event)
{
	if (!rule->kernel_event_only)
		return session->state <= SESSION_STARTED;
	// A stopping session counts too: the producer looks for the event a last time as it stops.
	return is_own_kernel_event && session->state <= SESSION_STOPPING;
}

bool triggers_activate(struct producer_link *producer, const char *name,
		       const struct activation *activation)
{
	bool has_daily_limit = false, is_awaited = false;
	FOR_EACH_LINKED(session, producer->service->sessions) {
		bool is_meant = activation->session_id == session->id;
		if (!session->config.trigger_mode || (activation->is_for_that_session && !is_meant))
			continue;
		bool is_own_kernel_event = producer->is_trusted && is_meant;
		const Pb__TraceConfig__TriggerConfig *list =
			session_latest_config(session)->message->trigger_config;
		FOR_EACH(rule, list->triggers, list->n_triggers) {
			if (!text_equal(or_empty((*rule)->name), name) ||
			    !may_activate(session, *rule, is_own_kernel_event))
				continue;
			is_awaited = true;
			if (is_skipped(*rule, producer))
				continue;
			if ((*rule)->max_per_24_h)
				has_daily_limit = true;
			apply_trigger(session, *rule, producer,
				      is_meant ? activation->cause : NO_BYTES);
		}
	}
	if (has_daily_limit)
		add_to_history(producer->service, name);
	return is_awaited;
}

void triggers_free_history(struct service *service)
{
	FOR_EACH(past, service->past_triggers, service->past_trigger_count)
		free(past->name);
	free(service->past_triggers);
}
