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

#define EVENT_START                                            \
	(WIRE_TAG(FTRACE_EVENT_BUNDLE_EVENT, WIRE_DELIMITED) | \
	 WIRE_TAG(FTRACE_EVENT_TIMESTAMP, WIRE_VARINT) << 16)

enum {
	TIME_LOW_BITS = 28,
	SMALLEST_SCHED_RECORD = 40
};

static NO_INLINE uint8_t *put_start_slowly(uint8_t *out, struct record_output *output,
					   uint64_t time)
{
	store_le32(out, EVENT_START);
	uint8_t *end = varint_put(out + 3, time);
	if (time >> TIME_LOW_BITS) {
		output->time_high = time >> TIME_LOW_BITS;
		output->time_high_bytes = load_u64(out + 7, false);
		output->time_high_size = (size_t)(end - out - 7);
	}
	return end;
}

// The event's tag, a byte for its length, and its timestamp.
static ALWAYS_INLINE uint8_t *put_start(uint8_t *out, struct record_output *output, uint64_t time)
{
	if (UNLIKELY(time >> TIME_LOW_BITS != output->time_high))
		return put_start_slowly(out, output, time);
	uint64_t high_bytes = output->time_high_bytes;
	size_t size = 7 + output->time_high_size;
	uint64_t low_bytes = varint_spread28((uint32_t)time & ((1U << TIME_LOW_BITS) - 1));
	store_le64(out, low_bytes << 24 | UINT64_C(0x80808080) << 24 | EVENT_START);
	store_le64(out + 7, high_bytes);
	return out + size;
}

static ALWAYS_INLINE uint8_t *put_pid(uint8_t *out, uint32_t pid)
{
	uint8_t tag = WIRE_TAG(FTRACE_EVENT_PID, WIRE_VARINT);
	if (LIKELY(pid <= INT32_MAX))
		return varint_put_tagged32(out, tag, pid);
	*out = tag;
	return varint_put(out + 1, (uint64_t)(int32_t)pid);
}

static ALWAYS_INLINE uint8_t *put_numbers(uint8_t *out, const struct plan *plan,
					  const uint8_t *record, bool big_endian)
{
	const struct number_step *step = plan->wide;
	for (size_t left = plan->wide_count; left; left--, step++) {
		uint64_t value = number_load_signed(step, record, big_endian);
		uint8_t *tag = out, tag_byte = step->tag;
		out = varint_put(out + 1, value);
		*tag = tag_byte;
	}
	step = plan->narrow;
	for (size_t left = plan->narrow_count; left; left--, step++)
		out = varint_put_tagged32(out, step->tag,
					  (uint32_t)number_load_unsigned(step, record, big_endian));
	return out;
}

static ALWAYS_INLINE uint8_t *put_event(uint8_t *out, struct record_output *output,
					struct plan *plan, struct page_record record, uint64_t time,
					bool big_endian)
{
	// The importer's fast path expects the time first and the pid second.
	uint8_t *event = out + 2;
	uint32_t pid = plan_load_pid(plan, record.data, big_endian);
	out = put_pid(put_start(out, output, time), pid);
	store_le32(out, plan->tag);
	uint8_t *message = out + plan->tag_size + 1;

	struct field_context *context = &output->context;
	out = put_numbers(message, plan, record.data, big_endian);
	for (size_t i = 0; i < plan->field_count; i++)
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

// A record's type, which for a short one is its size, and its event id.
static ALWAYS_INLINE uint64_t record_start(const uint8_t *header, bool big_endian)
{
	return load_u64(header, false) &
	       (big_endian ? UINT64_C(0xffff000000f8) : UINT64_C(0xffff0000001f));
}

// Scheduler events come in long runs. One that begins like the last needs none of the main loop's
// checks, and with no call in it this loop keeps its state in registers.
static ALWAYS_INLINE void stage_run(struct record_output *output, struct page_cursor *cursor,
				    bool big_endian)
{
	struct compact_sched *compact = &output->compact;
	struct compact_rows *switches = &compact->switches, *wakings = &compact->wakings;
	struct compact_row *next_switch = switches->staged + switches->staged_count;
	struct compact_row *next_waking = wakings->staged + wakings->staged_count;
	uint64_t time = cursor->timestamp, switch_time = switches->last_time,
		 waking_time = wakings->last_time;

	// Ending early stands in for a check on the room for each row.
	const uint8_t *pos = cursor->pos;
	size_t room = COMPACT_MAX_STAGED - MAX(switches->staged_count, wakings->staged_count);
	const uint8_t *end = pos + MIN((size_t)(cursor->end - pos), room * SMALLEST_SCHED_RECORD);
	for (;;) {
		uint32_t header = load_u32(pos, big_endian);
		uint64_t start = record_start(pos, big_endian);
		uint64_t next_time = time + page_header_delta(header, big_endian);
		const uint8_t *record = pos + 4,
			      *next = record + 4 * (size_t)page_header_type(header, big_endian);
		if (next > end)
			break;
		if (start == output->switch_start) {
			if (!compact_stage(compact, COMPACT_SWITCH, next_switch, record,
					   next_time - switch_time, big_endian))
				break;
			next_switch++;
			switch_time = next_time;
		} else {
			if (start != output->waking_start ||
			    !compact_stage(compact, COMPACT_WAKING, next_waking, record,
					   next_time - waking_time, big_endian))
				break;
			next_waking++;
			waking_time = next_time;
		}
		pos = next;
		time = next_time;
	}

	output->event_count -= switches->staged_count + wakings->staged_count;
	switches->staged_count = (size_t)(next_switch - switches->staged);
	wakings->staged_count = (size_t)(next_waking - wakings->staged);
	output->event_count += switches->staged_count + wakings->staged_count;
	switches->last_time = switch_time;
	wakings->last_time = waking_time;
	cursor->pos = pos;
	output->last_time = cursor->timestamp = time;
}

static NO_INLINE void continue_run(struct record_output *output, struct page_cursor *cursor)
{
	if (output->big_endian)
		stage_run(output, cursor, true);
	else
		stage_run(output, cursor, false);
}

static NO_INLINE void encode_staged(struct compact_sched *compact)
{
	if (compact->switches.staged_count)
		compact_encode_staged(&compact->switches, COMPACT_SWITCH);
	if (compact->wakings.staged_count)
		compact_encode_staged(&compact->wakings, COMPACT_WAKING);
}

static NO_INLINE void put_compact_slowly(struct record_output *output, const struct plan *plan,
					 struct page_record record, uint64_t time)
{
	bool big_endian = output->big_endian;
	// Each thread comes this way at least once in a bundle, so it need be noted only here.
	if (output->sightings)
		sightings_note(output->sightings, plan, record.data, big_endian);
	encode_staged(&output->compact);
	compact_sched_add(&output->compact, plan->active_compact, record.data, time, big_endian);

	// A long record has its length where a short one has its header.
	const uint8_t *header = record.data - 4;
	if (record.size == 4 * (size_t)page_header_type(load_u32(header, big_endian), big_endian) &&
	    record.size <= 4 * (size_t)PAGE_MAX_SHORT_TYPE &&
	    4 + record.size >= SMALLEST_SCHED_RECORD)
		*(plan->active_compact == COMPACT_SWITCH ? &output->switch_start
							 : &output->waking_start) =
			record_start(header, big_endian);
}

static ALWAYS_INLINE bool stage(struct compact_sched *compact, enum compact_kind kind,
				const uint8_t *record, uint64_t time, bool big_endian)
{
	struct compact_rows *rows = compact_rows_of(compact, kind);
	if (UNLIKELY(rows->staged_count == COMPACT_MAX_STAGED ||
		     !compact_stage(compact, kind, &rows->staged[rows->staged_count], record,
				    time - rows->last_time, big_endian)))
		return false;
	rows->staged_count++;
	rows->last_time = time;
	return true;
}

// False if the bundle is now full.
static ALWAYS_INLINE bool put_compact(struct record_output *output, const struct plan *plan,
				      struct page_record record, struct page_cursor *cursor,
				      bool big_endian)
{
	struct compact_sched *compact = &output->compact;
	if (plan->active_compact == COMPACT_SWITCH
		    ? !stage(compact, COMPACT_SWITCH, record.data, cursor->timestamp, big_endian)
		    : !stage(compact, COMPACT_WAKING, record.data, cursor->timestamp, big_endian)) {
		put_compact_slowly(output, plan, record, cursor->timestamp);
		return compact_sched_has_room(compact);
	}
	uint64_t next = record_start(cursor->pos, big_endian);
	if (next == output->switch_start || next == output->waking_start) {
		struct page_cursor moved = *cursor; // so that the original can stay in registers
		continue_run(output, &moved);
		*cursor = moved;
	}
	return true;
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
		output->event_count++;
		output->last_time = cursor.timestamp;

		if (plan->active_compact) {
			if (LIKELY(!output->running_task_unknown)) {
				if (LIKELY(put_compact(output, plan, record, &cursor, big_endian)))
					continue;
				break;
			}
			output->running_task_unknown = plan->active_compact != COMPACT_SWITCH;
		}
		if (output->sightings)
			sightings_note(output->sightings, plan, record.data, big_endian);
		out = put_event(out, output, plan, record, cursor.timestamp, big_endian);
		if (UNLIKELY(out > output->limit))
			break;
	}
	output->end = out;
	*saved = cursor;
	encode_staged(&output->compact);
	return step == PAGE_END && !compact_sched_has_room(&output->compact) ? PAGE_RECORD : step;
}

enum page_step RECORDS_ENCODER(struct record_output *output, struct page_cursor *cursor)
{
	// One copy of the loop for each byte order.
	return output->big_endian ? encode(output, cursor, true) : encode(output, cursor, false);
}
