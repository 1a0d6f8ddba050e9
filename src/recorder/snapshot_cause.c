#include "recorder/snapshot_cause.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define HIT(name) OBSERVABLE_EVENTS_CLONE_TRIGGER_HIT_##name

struct snapshot_cause snapshot_cause_of_hit(struct span hit, uint32_t delay_ms)
{
	struct span details = wire_get_bytes(hit, HIT(CAUSE));
	uint64_t told_ns = wire_get_uint(hit, HIT(BOOT_TIME_NS));
	struct snapshot_cause cause = {
		.name = wire_get_string(hit, HIT(TRIGGER_NAME)),
		.producer = wire_get_string(hit, HIT(PRODUCER_NAME)),
		.uid = (uint32_t)wire_get_uint(hit, HIT(PRODUCER_UID)),
		.delay_ms = delay_ms,
		.time_ns = MIN(wire_get_uint_or(details, TRIGGER_CAUSE_TIME, told_ns), told_ns),
		.is_crash = wire_get_uint(hit, HIT(IS_KERNEL_EVENT)),
	};
	buffer_append(&cause.details, details.data, details.size);
	return cause;
}

struct snapshot_cause snapshot_cause_copy(const struct snapshot_cause *cause)
{
	struct snapshot_cause copy = *cause;
	copy.name = xstrdup(cause->name);
	copy.producer = xstrdup(cause->producer);
	copy.events = copy.details = (struct buffer){ 0 };
	buffer_append(&copy.details, cause->details.data, cause->details.size);
	return copy;
}

void snapshot_cause_deinit(struct snapshot_cause *cause)
{
	free(cause->name);
	free(cause->producer);
	buffer_deinit(&cause->details);
	buffer_deinit(&cause->events);
}

char *snapshot_cause_describe(const struct snapshot_cause *cause)
{
	AUTO_FREE char *text = wire_get_string(span_of(&cause->details), TRIGGER_CAUSE_TEXT);
	return xasprintf("%s%s%s", cause->name, *text ? "; " : "", text);
}

// A crash says more than the triggers around it.
const struct snapshot_cause *snapshot_causes_main(const struct snapshot_cause *causes, size_t count)
{
	FOR_EACH(cause, causes, count)
		if (cause->is_crash)
			return cause;
	return causes;
}

// Appends a packet to a Trace, with the cause as the Trigger in `field`.
static void write_cause(const struct snapshot_cause *cause, uint32_t field, struct buffer *trace)
{
	size_t packet = wire_begin(trace, TRACE_PACKET);
	wire_uint(trace, TRACE_PACKET_TIMESTAMP, cause->time_ns);
	wire_int(trace, TRACE_PACKET_TRUSTED_UID, (int32_t)geteuid());
	wire_uint(trace, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	size_t trigger = wire_begin(trace, field);
	wire_string(trace, TRIGGER_TRIGGER_NAME, cause->name);
	wire_string(trace, TRIGGER_PRODUCER_NAME, cause->producer);
	wire_int(trace, TRIGGER_TRUSTED_PRODUCER_UID, (int32_t)cause->uid);
	wire_uint(trace, TRIGGER_STOP_DELAY_MS, cause->delay_ms);
	if (cause->details.size)
		wire_span(trace, TRIGGER_CAUSE, span_of(&cause->details));
	wire_end(trace, trigger);
	wire_end(trace, packet);
}

void snapshot_causes_write(const struct snapshot_cause *causes, size_t count, struct buffer *trace)
{
	FOR_EACH(cause, causes, count) {
		buffer_append(trace, cause->events.data, cause->events.size);
		if (*cause->producer) // a trigger, and no signal or command
			write_cause(cause, TRACE_PACKET_TRIGGER, trace);
	}
	if (count)
		write_cause(snapshot_causes_main(causes, count),
			    TRACE_PACKET_CLONE_SNAPSHOT_TRIGGER, trace);
}
