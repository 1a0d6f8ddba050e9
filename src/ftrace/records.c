#include "ftrace/records.h"

#include "ftrace/gates.h"

#ifndef RECORDS_ENCODER
#define RECORDS_ENCODER records_encode_portable
#endif

static ALWAYS_INLINE uint8_t *put_field(uint8_t *out, struct field_step *step,
					struct page_record record, struct field_context *context)
{
	bool delimited = !(step->access.target & TO_INTEGER);
	uint8_t *value = out + step->tag_size + delimited;
	store_le16(out, step->tag);
	uint8_t *end = encode_field(value, (struct field_input){ &step->access, record, context });
	if (UNLIKELY(!end)) {
		field_step_failed(step);
		return out;
	}
	return delimited ? varint_close(value, end) : end;
}

static ALWAYS_INLINE uint8_t *put_event(uint8_t *out, struct plan *plan, struct page_record record,
					uint64_t time, struct field_context *context, bool big_endian)
{
	// Byte stores may alias anything, so what the loops need is read before the first of them.
	const struct number_step *number = plan->numbers;
	size_t number_count = plan->number_count, field_count = plan->field_count;
	uint64_t pid = number_load(&plan->pid, record.data, big_endian);

	// The importer's fast path expects the time first and the pid second.
	uint8_t *event = out + 2;
	store_le32(out, WIRE_TAG(FTRACE_EVENT_BUNDLE_EVENT, WIRE_DELIMITED) |
				WIRE_TAG(FTRACE_EVENT_TIMESTAMP, WIRE_VARINT) << 16);
	out = varint_put(event + 1, time);
	*out = WIRE_TAG(FTRACE_EVENT_PID, WIRE_VARINT);
	out = varint_put(out + 1, pid);
	store_le32(out, plan->tag);
	out += plan->tag_size + 1;

	uint8_t *message = out;
	for (; number_count; number_count--, number++) {
		uint64_t value = number_load(number, record.data, big_endian);
		store_le16(out, number->tag);
		out = varint_put(out + number->tag_size, value);
	}
	for (size_t i = 0; i < field_count; i++)
		out = put_field(out, &plan->fields[i], record, context);
	if (UNLIKELY(plan->has_extras))
		out = records_put_extras(out, plan, record, context);
	plan->used = true;

	if (UNLIKELY(out - event > 0x7f))
		return varint_close(event, varint_close(message, out));
	message[-1] = (uint8_t)(out - message);
	event[-1] = (uint8_t)(out - event);
	return out;
}

static ALWAYS_INLINE enum page_step encode(struct record_output *output, struct page_cursor *saved,
					   bool big_endian)
{
	struct page_cursor cursor = *saved;
	uint8_t *out = output->end;
	struct page_record record;
	enum page_step step;
	while ((step = page_next(&cursor, big_endian, &record)) == PAGE_RECORD) {
		size_t id = load_u16(record.data, big_endian);
		struct plan *plan = LIKELY(id < output->plan_count) ? output->plans[id] : NULL;
		if (UNLIKELY(!plan)) {
			output->unplanned_count++;
			continue;
		}
		if (UNLIKELY(record.size < plan->min_size)) {
			output->short_count++;
			continue;
		}
		if (UNLIKELY(plan->gate) && !plan->gate->admits(plan->gate, record))
			continue;
		if (output->sightings)
			sightings_note(output->sightings, plan, record.data, big_endian);
		output->event_count++;
		output->last_time = cursor.timestamp;

		enum compact_kind kind = plan->active_compact;
		if (kind && UNLIKELY(output->running_task_unknown)) {
			output->running_task_unknown = kind != COMPACT_SWITCH;
			kind = COMPACT_NONE;
		}
		bool has_room;
		if (kind == COMPACT_NONE) {
			out = put_event(out, plan, record, cursor.timestamp, &output->context, big_endian);
			has_room = out <= output->limit;
		} else if (kind == COMPACT_SWITCH) {
			has_room = compact_sched_add(&output->compact, &plan->compact, COMPACT_SWITCH,
						     record.data, cursor.timestamp, big_endian);
		} else {
			has_room = compact_sched_add(&output->compact, &plan->compact, COMPACT_WAKING,
						     record.data, cursor.timestamp, big_endian);
		}
		if (UNLIKELY(!has_room))
			break;
	}
	output->end = out;
	*saved = cursor;
	return step;
}

enum page_step RECORDS_ENCODER(struct record_output *output, struct page_cursor *cursor)
{
	// One copy of the loop for each byte order.
	return output->big_endian ? encode(output, cursor, true) : encode(output, cursor, false);
}
