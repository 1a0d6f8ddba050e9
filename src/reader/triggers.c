#include "reader/triggers.h"

#include "reader/track_events.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/track_writer.h"

// The fields of a TriggerCause that become arguments, by their numbers.
static const char *const names[] = {
	[TRIGGER_CAUSE_KIND] = "kind",
	[TRIGGER_CAUSE_SUBJECT] = "subject",
	[TRIGGER_CAUSE_DURATION] = "duration_ns",
	[TRIGGER_CAUSE_IS_UNFINISHED] = "is_unfinished",
	[TRIGGER_CAUSE_SIGNAL] = "signal",
	[TRIGGER_CAUSE_FAULT_ADDRESS] = "fault_address",
	[TRIGGER_CAUSE_PERCENT] = "percent",
	[TRIGGER_CAUSE_TEXT] = "text",
};

static bool has_relayed_machines(const struct decoder *d)
{
	FOR_EACH(other, d->facts->machines, d->facts->machine_count)
		if (*other != d->machine && (*other)->host == d->machine)
			return true;
	return false;
}

void decode_trigger(struct decoder *d, struct span trigger, struct record record)
{
	struct span cause = wire_get_bytes(trigger, TRIGGER_CAUSE);
	if (!cause.size)
		return;
	// A service stamps the packet when the trigger arrives, which is after its cause. The
	// cause's own time is on its producer's clock, and the packet does not say on which machine
	// that runs.
	uint64_t cause_time = wire_get_uint(cause, TRIGGER_CAUSE_TIME);
	if (cause_time && !has_relayed_machines(d))
		record.time = MIN(record.time, cause_time + d->machine->to_timeline);
	d->earliest = record.time;
	if (!d->sorter)
		return;

	struct buffer *out = &d->scratch;
	out->size = 0;
	FOR_EACH_FIELD(field, cause) {
		if (field->number >= ARRAY_SIZE(names) || !names[field->number])
			continue;
		const char *name = names[field->number];
		if (field->bytes.data)
			add_text_argument(out, name, field->bytes);
		else if (field->number == TRIGGER_CAUSE_FAULT_ADDRESS)
			annotate_number(out, name, DEBUG_ANNOTATION_POINTER_VALUE, field->value);
		else
			annotate_number(out, name, DEBUG_ANNOTATION_UINT_VALUE, field->value);
	}
	record.type = RECORD_TRIGGER;
	record.tid = (uint32_t)wire_get_uint_or(cause, TRIGGER_CAUSE_TID, NO_TID);
	add_named_record(d, record, 0, span_of_text("trigger"));
}
