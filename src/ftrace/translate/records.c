// A record takes one of two paths:
//
//   RECORDS_ENCODER -+- encode_fast -----+- put_compact_run    a run of scheduler events
//                    |                   +- put_event_run      a run of others, by put_event
//                    +- encode_checked --+- compact_sched_add
//                                        +- put_event
//
// encode_fast walks the page itself and handles nearly all records. When it meets one that needs
// more care, it stops. That one record goes through page_next and encode_checked, which handle
// everything, and the fast path starts again.
//
// put_event writes these bytes, an `event` field of the FtraceEventBundle:
//
//   0     1        2     3          7
//   +-----+--------+-----+----------+-----------+-----+-----+-----+--------+----------------+
//   | tag | length | tag | time,    | time,     | tag | pid | tag | length | the event's    |
//   |     |        |     | low bits | high bits |     |     |     |        | own fields     |
//   +-----+--------+-----+----------+-----------+-----+-----+-----+--------+----------------+
//    \------ one 8-byte store -----/ \- struct event_prefix / plan->tag      put_steps
//
// One byte is left for each length. If more are needed, varint_close moves what follows.
#include "ftrace/translate/records.h"

#include "ftrace/translate/event_filter.h"
#include "ftrace/translate/records_rest.h"

// Runs the body, and advances `step`, for as long as the steps have the wanted operation.
#define FOR_EACH_STEP(step, wanted) for (; (step)->operation == (wanted); (step)++)

static ALWAYS_INLINE uint8_t *put_tag(uint8_t *out, const struct step *step)
{
	*out = step->tag;
	return out + 1;
}

// The same for the steps that name one of the plan's fields, which becomes `field`.
#define FOR_EACH_FIELD_STEP(field, wanted) \
	for (; step->operation == (wanted) && ((field) = &plan->fields[step->field_index]); step++)

static ALWAYS_INLINE uint8_t *put_long_tag(uint8_t *out, const struct field_step *field)
{
	store_le32(out, field->tag);
	return out + field->tag_size;
}

// See follow_locator, to which a locator that points outside the record is left.
static ALWAYS_INLINE uint8_t *put_located_text(uint8_t *out, struct field_step *field,
					       struct page_record record,
					       struct field_context *context)
{
	uint32_t locator = load_u32(record.data + field->number.offset, HOST_IS_BIG_ENDIAN);
	size_t start = locator & 0xffff, size = locator >> 16;
	if (UNLIKELY(start + size > record.size))
		return records_put_field(out, field, record, context);
	uint8_t *text = put_long_tag(out, field) + 1;
	return varint_close(text, put_string(text, record.data + start, size));
}

// Goes on from OP_NUMBER, for a record in the host's byte order.
static ALWAYS_INLINE uint8_t *put_field_steps(uint8_t *out, const struct step *step,
					      struct field_context *context, struct plan *plan,
					      struct page_record record)
{
	const bool big_endian = HOST_IS_BIG_ENDIAN;
	const uint8_t *data = record.data;
	struct field_step *field;
	FOR_EACH_FIELD_STEP(field, OP_NUMBER)
		out = varint_put(put_long_tag(out, field),
				 number_load(&field->number, data, big_endian));
	FOR_EACH_FIELD_STEP(field, OP_ZIGZAG)
		out = varint_put(
			put_long_tag(out, field),
			zigzag_encode(number_load_signed(&field->number, data, big_endian)));
	FOR_EACH_FIELD_STEP(field, OP_POINTER) {
		uint64_t address = number_load_unsigned(&field->number, data, big_endian);
		out = varint_put(put_long_tag(out, field),
				 pointers_value(&context->pointers, address));
	}
	FOR_EACH_FIELD_STEP(field, OP_SYMBOL_ID) {
		uint64_t id = pointers_id(&context->pointers,
					  number_load_unsigned(&field->number, data, big_endian));
		if (id)
			out = varint_put(put_long_tag(out, field), id);
	}
	FOR_EACH_FIELD_STEP(field, OP_DATA_LOC)
		out = put_located_text(out, field, record, context);
	FOR_EACH_FIELD_STEP(field, OP_STRING_POINTER) {
		uint64_t address = number_load_unsigned(&field->number, data, big_endian);
		uint8_t *text = put_long_tag(out, field) + 1;
		out = varint_close(text, put_string_at(text, context, address));
	}
	if (step->operation == OP_END)
		return out;
	return records_put_rest(out, step, plan, record, context);
}

// Writes the event's own fields. The loops stand in the order of enum operation, by which the steps
// are sorted.
static ALWAYS_INLINE uint8_t *put_steps(uint8_t *out, struct field_context *context,
					struct plan *plan, struct page_record record,
					bool big_endian, bool is_fast_path)
{
	const struct step *step = plan->steps;
	const uint8_t *data = record.data;
	FOR_EACH_STEP(step, OP_INT64)
		out = varint_put(put_tag(out, step), load_u64(data + step->offset, big_endian));
	FOR_EACH_STEP(step, OP_INT32)
		out = varint_put(put_tag(out, step),
				 (uint64_t)(int32_t)load_u32(data + step->offset, big_endian));
	FOR_EACH_STEP(step, OP_UINT32)
		out = varint_put32(put_tag(out, step), load_u32(data + step->offset, big_endian));
	// Many events have only such fields, and can skip the tests below.
	if (step->operation == OP_END)
		return out;

	if (step->operation < OP_NUMBER) {
		FOR_EACH_STEP(step, OP_UINT16)
			out = varint_put28(put_tag(out, step),
					   load_u16(data + step->offset, big_endian));
		FOR_EACH_STEP(step, OP_UINT8)
			out = varint_put_byte(put_tag(out, step), data[step->offset]);
		FOR_EACH_STEP(step, OP_DEVICE32)
			out = varint_put(
				put_tag(out, step),
				device_for_user_space(load_u32(data + step->offset, big_endian)));
		FOR_EACH_STEP(step, OP_POINTER64)
			out = varint_put(
				put_tag(out, step),
				pointers_unnamed(&context->pointers,
						 load_u64(data + step->offset, big_endian)));
		FOR_EACH_STEP(step, OP_COMM) {
			uint8_t *text = put_tag(out, step) + 1; // after a byte for the length
			out = put_string(text, data + step->offset, COMM_SIZE);
			text[-1] = (uint8_t)(out - text);
		}
		if (step->operation == OP_END)
			return out;
	}
	// The other path is too rare to be worth a second copy of those loops.
	if (is_fast_path)
		return put_field_steps(out, step, context, plan, record);
	return records_put_rest(out, step, plan, record, context);
}

enum {
	TIME_LOW_BITS = 28, // what four bytes of a varint hold
	// Offsets in the diagram above.
	EVENT_BODY_AT = 2,
	TIME_AT = 3,
	PREFIX_AT = 7,
	PREFIX_COPY_SIZE = 16, // a constant, so that the copy is one move
};

// The constant bits of an event's first 7 bytes: both tags, and the continuation bits of the low
// four bytes of the time.
#define EVENT_START                                            \
	(WIRE_TAG(FTRACE_EVENT_BUNDLE_EVENT, WIRE_DELIMITED) | \
	 WIRE_TAG(FTRACE_EVENT_TIMESTAMP, WIRE_VARINT) << 16 | \
	 UINT64_C(0x80808080) << 8 * TIME_AT)

// A record's pid and interrupt context, where the fast path expects them, as one word.
static ALWAYS_INLINE uint64_t origin_of(const uint8_t *record)
{
	return load_u64(record, false) & (UINT64_C(0xffffffff) << 8 * PLAN_FAST_PID_OFFSET |
					  CONTEXT_BITS << 8 * PLAN_FLAGS_OFFSET);
}

static void set_prefix_pid(struct record_output *output, uint32_t pid)
{
	struct event_prefix *prefix = &output->prefix;
	prefix->pid = pid;
	uint8_t *end = varint_put32(prefix->bytes + prefix->pid_at, pid);
	prefix->tag_at = PREFIX_AT + (size_t)(end - prefix->bytes);
	if (output->metadata)
		ftrace_metadata_add_task(output->metadata, pid);
}

static void set_prefix_period(struct event_prefix *prefix, uint64_t time)
{
	prefix->period_start = time >> TIME_LOW_BITS << TIME_LOW_BITS;
	prefix->period_end = prefix->period_start + (1 << TIME_LOW_BITS);
	uint8_t *out = varint_put(prefix->bytes, time >> TIME_LOW_BITS);
	*out = WIRE_TAG(FTRACE_EVENT_PID, WIRE_VARINT);
	prefix->pid_at = (size_t)(out + 1 - prefix->bytes);
}

static void change_context(struct record_output *output, uint8_t bits)
{
	uint64_t index = output->event_count - 1 - compact_sched_row_count(&output->compact);
	uint8_t *start = buffer_reserve(&output->contexts, 2 * (size_t)VARINT_MAX_SIZE);
	uint8_t *end = varint_put_small(start, index - output->context_index);
	*end++ = bits;
	output->contexts.size += (size_t)(end - start);
	output->context_index = index;
	output->context_bits = bits;
}

// Brings the prefix and the interrupt context up to date for an event, which has been counted.
// `time` must not be before the prefix's period; check_period sees to that.
static NO_INLINE void follow_event(struct record_output *output, const struct plan *plan,
				   const uint8_t *record, uint64_t time, uint32_t pid)
{
	bool is_new_period = time >= output->prefix.period_end;
	if (UNLIKELY(is_new_period))
		set_prefix_period(&output->prefix, time);
	if (is_new_period || pid != output->prefix.pid)
		set_prefix_pid(output, pid);
	uint8_t context_bits = record[PLAN_FLAGS_OFFSET] & plan->context_mask;
	if (context_bits != output->context_bits)
		change_context(output, context_bits);
	output->origin = plan->fast_types ? origin_of(record) : NO_ORIGIN;
}

// Returns the end of the event. The importer's fast path expects the time first and the pid second.
static ALWAYS_INLINE uint8_t *put_event(uint8_t *start, struct record_output *output,
					struct plan *plan, struct page_record record, uint64_t time,
					bool big_endian, bool is_fast_path)
{
	store_le64(start, varint_spread28(time, 8 * TIME_AT) | EVENT_START);
	memcpy(start + PREFIX_AT, output->prefix.bytes, PREFIX_COPY_SIZE);
	uint8_t *out = start + output->prefix.tag_at;

	store_le32(out, plan->tag);
	uint8_t *message = out + plan->message_at;
	plan->used = true;
	if (UNLIKELY(plan->wants_metadata))
		metadata_fields_collect(output->metadata, plan, record.data, big_endian);
	out = put_steps(message, &output->context, plan, record, big_endian, is_fast_path);

	// If the outer length fits into one byte, so does the inner one.
	size_t size = (size_t)(out - start) - EVENT_BODY_AT;
	if (UNLIKELY(size > 0x7f))
		return varint_close(start + EVENT_BODY_AT, varint_close(message, out));
	start[1] = (uint8_t)size;
	message[-1] = (uint8_t)(out - message);
	return out;
}

// A position in the page, small enough to be passed and returned in registers.
struct run {
	const uint8_t *pos;
	uint64_t time;
};

// Adds scheduler events for as long as they follow each other, and returns the position of the
// first record that it did not add. A record with the same size and event id as one that
// encode_fast has checked needs no check of its own.
static NO_INLINE struct run put_compact_run(struct record_output *output, const uint8_t *end,
					    struct run run)
{
	const bool big_endian = HOST_IS_BIG_ENDIAN;
	struct compact_sched *compact = &output->compact;
	for (uint64_t last_time = output->last_time;; output->event_count++) {
		uint64_t signature = page_record_signature(run.pos, big_endian);
		uint32_t header = load_u32(run.pos, big_endian);
		uint64_t time = run.time + page_header_delta(header, big_endian);
		const uint8_t *record = run.pos + 4;
		const uint8_t *next = record + 4 * (size_t)page_header_type(header, big_endian);
		if (next > end || time == last_time)
			return run;
		bool added = false;
		if (signature == output->switch_signature)
			added = compact_sched_add_fast(compact, COMPACT_SWITCH, record, time,
						       big_endian);
		else if (signature == output->waking_signature)
			added = compact_sched_add_fast(compact, COMPACT_WAKING, record, time,
						       big_endian);
		if (!added)
			return run;
		run = (struct run){ next, time };
		last_time = time;
	}
}

// Writes other events for as long as they follow each other, and returns the position of the first
// record that it did not write. This loop holds nothing else, so that its state fits into
// registers.
static NO_INLINE struct run put_event_run(struct record_output *output, const uint8_t *end,
					  const uint8_t *pos, uint64_t time)
{
	const bool big_endian = HOST_IS_BIG_ENDIAN;
	uint8_t *out = output->end;
	while (LIKELY(out <= output->limit)) {
		uint32_t header = load_u32(pos, big_endian);
		size_t type = page_header_type(header, big_endian);
		size_t id = load_u16(pos + 4, big_endian);
		struct page_record record = { pos + 4, 4 * type };
		if (UNLIKELY(record.data + record.size > end || id >= output->plan_count))
			break;
		struct plan *plan = output->plans[id];
		if (UNLIKELY(!plan || !(plan->event_types >> type & 1)))
			break;
		pos = record.data + record.size;
		time += page_header_delta(header, big_endian);
		output->event_count++;
		if (UNLIKELY(origin_of(record.data) != output->origin ||
			     time >= output->prefix.period_end))
			follow_event(output, plan, record.data, time,
				     load_u32(record.data + PLAN_FAST_PID_OFFSET, big_endian));
		out = put_event(out, output, plan, record, time, big_endian, true);
	}
	output->end = out;
	return (struct run){ pos, time };
}

// Encodes short records in the host's byte order. Stops at the end of the page, when the bundle is
// full, or at a record that needs encode_checked. The header and the id are loaded before the
// bounds are checked, which PAGE_SLACK allows.
static void encode_fast(struct record_output *output, struct page_cursor *cursor)
{
	const bool big_endian = HOST_IS_BIG_ENDIAN;
	struct run at = { cursor->pos, cursor->timestamp };
	for (;;) {
		uint32_t header = load_u32(at.pos, big_endian);
		size_t type = page_header_type(header, big_endian);
		size_t id = load_u16(at.pos + 4, big_endian);
		const uint8_t *next = at.pos + 4 + 4 * type;
		if (UNLIKELY(next > cursor->end))
			break;
		struct plan *plan = LIKELY(id < output->plan_count) ? output->plans[id] : NULL;
		if (UNLIKELY(!plan)) {
			if (!page_type_is_short(type))
				break;
			// This may be an event of another session that shares the buffer.
			output->unplanned_count++;
			at = (struct run){ next, at.time + page_header_delta(header, big_endian) };
			continue;
		}
		if (UNLIKELY(!(plan->fast_types >> type & 1)))
			break;
		const uint8_t *start = at.pos;
		if (plan->rows) {
			uint64_t *signature = plan->compact.kind == COMPACT_SWITCH
						      ? &output->switch_signature
						      : &output->waking_signature;
			*signature = page_record_signature(at.pos, big_endian);
			at = put_compact_run(output, cursor->end, at);
		} else {
			at = put_event_run(output, cursor->end, at.pos, at.time);
		}
		if (at.pos == start)
			break;
		output->last_time = at.time;
	}
	cursor->pos = at.pos;
	cursor->timestamp = at.time;
}

// Encodes one record of any kind, in either byte order. The bundle must have room.
static NO_INLINE void encode_checked(struct record_output *output, struct page_record record,
				     uint64_t time)
{
	bool big_endian = output->big_endian;
	size_t id = load_u16(record.data, big_endian);
	struct plan *plan = id < output->plan_count ? output->plans[id] : NULL;
	if (!plan) {
		output->unplanned_count++;
		return;
	}
	if (record.size < plan->min_size) {
		output->short_count++;
		return;
	}
	if (plan->event_filter && !plan->event_filter->accepts(plan->event_filter, record, time)) {
		output->filtered_count++;
		return;
	}
	// A reader orders rows and other events by their times alone.
	bool is_tie = time == output->last_time;
	output->event_count++;
	output->last_time = time;

	uint32_t pid = plan_load_pid(plan, record.data, big_endian);
	if (plan->rows &&
	    compact_sched_add(&output->compact, plan->rows, record.data,
			      record.data + plan->pid_offset, time, is_tie, big_endian)) {
		// A task's first row in a bundle is always added here, so put_compact_run need do
		// neither of these.
		plan->used = true;
		if (output->metadata) {
			ftrace_metadata_add_task(output->metadata, pid);
			metadata_fields_collect(output->metadata, plan, record.data, big_endian);
		}
		return;
	}
	follow_event(output, plan, record.data, time, pid);
	output->end = put_event(output->end, output, plan, record, time, big_endian, false);
}

// Invalidates the prefix if time has gone back. That can happen only at a new page or at an
// absolute timestamp, never within encode_fast, so put_event tests only the period's end.
static void check_period(struct record_output *output, uint64_t time)
{
	if (time < output->prefix.period_start)
		output->prefix.period_end = 0;
}

static bool is_full(const struct record_output *output)
{
	return output->end > output->limit || !compact_sched_has_room(&output->compact);
}

// meson.build gives each build's entry point its name.
#ifndef RECORDS_ENCODER
#define RECORDS_ENCODER records_encode_portable
#endif

enum page_step RECORDS_ENCODER(struct record_output *output, struct page_cursor *cursor)
{
	while (!is_full(output)) {
		check_period(output, cursor->timestamp);
		// Only pages that were recorded on another machine can have the other byte order.
		if (LIKELY(output->big_endian == HOST_IS_BIG_ENDIAN))
			encode_fast(output, cursor);
		if (is_full(output))
			break;
		struct page_record record;
		enum page_step step = page_next(cursor, output->big_endian, &record);
		if (step != PAGE_RECORD)
			return step;
		check_period(output, cursor->timestamp);
		encode_checked(output, record, cursor->timestamp);
	}
	return PAGE_RECORD;
}
