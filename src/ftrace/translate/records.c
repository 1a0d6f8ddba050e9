#include "ftrace/translate/records.h"

#include "ftrace/translate/event_filter.h"
#include "ftrace/translate/records_rest.h"

#ifndef RECORDS_ENCODER
#define RECORDS_ENCODER records_encode_portable
#endif

// Runs the body for each of the next steps that has that operation.
#define FOR_EACH_STEP(step, wanted) for (; (step)->operation == (wanted); (step)++)

static ALWAYS_INLINE uint8_t *put_tag(uint8_t *out, const struct step *step)
{
	*out = step->tag;
	return out + 1;
}

static ALWAYS_INLINE uint8_t *put_steps(uint8_t *out, struct field_context *context,
					struct plan *plan, struct page_record record,
					bool big_endian)
{
	const struct step *step = plan->steps;
	const uint8_t *data = record.data;
	FOR_EACH_STEP(step, OP_WORD)
		out = varint_put(put_tag(out, step), load_u64(data + step->place, big_endian));
	FOR_EACH_STEP(step, OP_INT32)
		out = varint_put(put_tag(out, step),
				 (uint64_t)(int32_t)load_u32(data + step->place, big_endian));
	FOR_EACH_STEP(step, OP_UINT32)
		out = varint_put32(put_tag(out, step), load_u32(data + step->place, big_endian));
	if (step->operation == OP_END)
		return out;

	FOR_EACH_STEP(step, OP_UINT16)
		out = varint_put28(put_tag(out, step), load_u16(data + step->place, big_endian));
	FOR_EACH_STEP(step, OP_UINT8)
		out = varint_put_byte(put_tag(out, step), data[step->place]);
	FOR_EACH_STEP(step, OP_DEVICE32)
		out = varint_put(put_tag(out, step),
				 device_for_user_space(load_u32(data + step->place, big_endian)));
	FOR_EACH_STEP(step, OP_POINTER64)
		out = varint_put(put_tag(out, step),
				 pointers_unnamed(&context->pointers,
						  load_u64(data + step->place, big_endian)));
	FOR_EACH_STEP(step, OP_COMM) {
		uint8_t *text = put_tag(out, step) + 1;
		out = put_string(text, data + step->place, COMM_SIZE);
		text[-1] = (uint8_t)(out - text);
	}
	return step->operation == OP_END ? out : records_put_rest(out, step, plan, record, context);
}

enum {
	TIME_LOW_BITS = 28
};

// The event's tag, a byte for its length, and the timestamp's tag and first four bytes, all of
// which are continued.
#define EVENT_START                                            \
	(WIRE_TAG(FTRACE_EVENT_BUNDLE_EVENT, WIRE_DELIMITED) | \
	 WIRE_TAG(FTRACE_EVENT_TIMESTAMP, WIRE_VARINT) << 16 | UINT64_C(0x80808080) << 24)

static ALWAYS_INLINE void open_thread(struct record_output *output, uint32_t pid)
{
	struct record_opening *opening = &output->opening;
	opening->pid = pid;
	opening->size =
		(size_t)(varint_put32(opening->bytes + opening->pid_at, pid) - opening->bytes);
	if (output->metadata)
		ftrace_metadata_add_task(output->metadata, pid);
}

static NO_INLINE void open_period(struct record_output *output, uint64_t time, uint32_t pid)
{
	struct record_opening *opening = &output->opening;
	opening->period_start = time >> TIME_LOW_BITS << TIME_LOW_BITS;
	opening->period_end = opening->period_start + (1 << TIME_LOW_BITS);
	uint8_t *out = varint_put(opening->bytes, time >> TIME_LOW_BITS);
	*out = WIRE_TAG(FTRACE_EVENT_PID, WIRE_VARINT);
	opening->pid_at = (size_t)(out + 1 - opening->bytes);
	open_thread(output, pid);
}

// The importer's fast path expects the time first and the pid second. The time must not be before
// the opening's period.
static ALWAYS_INLINE uint8_t *put_event(uint8_t *start, struct record_output *output,
					struct plan *plan, struct page_record record, uint64_t time,
					uint32_t pid, bool big_endian)
{
	if (UNLIKELY(time >= output->opening.period_end))
		open_period(output, time, pid);
	else if (UNLIKELY(pid != output->opening.pid))
		open_thread(output, pid);
	store_le64(start, varint_spread28(time, 24) | EVENT_START);
	memcpy(start + 7, output->opening.bytes, 16);
	uint8_t *out = start + 7 + output->opening.size;
	store_le32(out, plan->tag);
	uint8_t *message = out + plan->tag_size + 1;
	plan->used = true;
	if (UNLIKELY(plan->wants_metadata))
		metadata_fields_collect(output->metadata, plan, record.data, big_endian);
	out = put_steps(message, &output->context, plan, record, big_endian);

	size_t size = (size_t)(out - start) - 2;
	if (UNLIKELY(size > 0x7f))
		return varint_close(start + 2, varint_close(message, out));
	start[1] = (uint8_t)size;
	message[-1] = (uint8_t)(out - message);
	return out;
}

struct compact_run {
	const uint8_t *pos;
	uint64_t time;
};

// Scheduler events come in runs. A record that begins like the last of its kind, with the same size
// and id, needs no other check. Returns where the run ends.
static NO_INLINE struct compact_run put_compact_run(struct record_output *output,
						    const uint8_t *end, struct compact_run run)
{
	const bool big_endian = HOST_IS_BIG_ENDIAN;
	struct compact_sched *compact = &output->compact;
	for (;; output->event_count++) {
		uint64_t start = page_record_start(run.pos, big_endian);
		uint32_t header = load_u32(run.pos, big_endian);
		uint64_t time = run.time + page_header_delta(header, big_endian);
		const uint8_t *record = run.pos + 4,
			      *next = record + 4 * (size_t)page_header_type(header, big_endian);
		if (next > end)
			return run;
		if (start == output->switch_start) {
			if (!compact_sched_add_usual(compact, COMPACT_SWITCH, record, time,
						     big_endian))
				return run;
		} else if (start != output->waking_start ||
			   !compact_sched_add_usual(compact, COMPACT_WAKING, record, time,
						    big_endian)) {
			return run;
		}
		run = (struct compact_run){ next, time };
	}
}

// Encodes for as long as the records are short ones that need no further check, and the bundle has
// room.
static NO_INLINE void encode_usual(struct record_output *output, struct page_cursor *cursor)
{
	const bool big_endian = HOST_IS_BIG_ENDIAN;
	const uint8_t *pos = cursor->pos;
	uint64_t time = cursor->timestamp;
	uint8_t *out = output->end;
	for (;;) {
		uint32_t header = load_u32(pos, big_endian);
		size_t type = page_header_type(header, big_endian),
		       id = load_u16(pos + 4, big_endian);
		struct page_record record = { pos + 4, 4 * type };
		if (UNLIKELY(record.data + record.size > cursor->end))
			break;
		struct plan *plan = LIKELY(id < output->plan_count) ? output->plans[id] : NULL;
		if (UNLIKELY(!plan)) { // such as another session's
			if (type - 1 >= PAGE_MAX_SHORT_TYPE)
				break;
			output->unplanned_count++;
			pos = record.data + record.size;
			time += page_header_delta(header, big_endian);
			continue;
		}
		if (UNLIKELY(!(plan->usual_types >> type & 1)))
			break;
		if (plan->rows) {
			// While the running task is unknown, the bundle knows no thread.
			*(plan->compact.kind == COMPACT_SWITCH ? &output->switch_start
							       : &output->waking_start) =
				page_record_start(pos, big_endian);
			struct compact_run run = put_compact_run(output, cursor->end,
								 (struct compact_run){ pos, time });
			if (run.pos == pos)
				break;
			pos = run.pos;
			output->last_time = time = run.time;
			continue;
		}
		if (UNLIKELY(out > output->limit))
			break;
		pos = record.data + record.size;
		output->last_time = time += page_header_delta(header, big_endian);
		output->event_count++;
		out = put_event(out, output, plan, record, time,
				load_u32(record.data + PLAN_USUAL_PID_OFFSET, big_endian),
				big_endian);
	}
	cursor->pos = pos;
	cursor->timestamp = time;
	output->end = out;
}

static NO_INLINE void encode_any(struct record_output *output, struct page_record record,
				 uint64_t time)
{
	bool big_endian = output->big_endian;
	size_t id = load_u16(record.data, big_endian);
	struct plan *plan = id < output->plan_count ? output->plans[id] : NULL;
	output->unplanned_count += !plan;
	output->short_count += plan && record.size < plan->min_size;
	if (!plan || record.size < plan->min_size ||
	    (plan->event_filter && !plan->event_filter->admits(plan->event_filter, record)))
		return;
	output->event_count++;
	output->last_time = time;

	uint32_t pid = plan_load_pid(plan, record.data, big_endian);
	if (plan->rows && !output->running_task_unknown) {
		// Each thread comes this way at least once in a bundle, so it need be noted only
		// here.
		if (output->metadata) {
			ftrace_metadata_add_task(output->metadata, pid);
			metadata_fields_collect(output->metadata, plan, record.data, big_endian);
		}
		compact_sched_add(&output->compact, plan->rows, record.data, time, big_endian);
		return;
	}
	if (plan->rows)
		output->running_task_unknown = plan->compact.kind != COMPACT_SWITCH;
	output->end = put_event(output->end, output, plan, record, time, pid, big_endian);
}

// Within a run of usual records, time only goes forward.
static void check_period(struct record_output *output, uint64_t time)
{
	if (time < output->opening.period_start)
		output->opening.period_end = 0;
}

static bool is_full(const struct record_output *output)
{
	return output->end > output->limit || !compact_sched_has_room(&output->compact);
}

enum page_step RECORDS_ENCODER(struct record_output *output, struct page_cursor *cursor)
{
	while (!is_full(output)) {
		check_period(output, cursor->timestamp);
		// Only a converter meets the other byte order.
		if (LIKELY(output->big_endian == HOST_IS_BIG_ENDIAN))
			encode_usual(output, cursor);
		if (is_full(output))
			break;
		struct page_record record;
		enum page_step step = page_next(cursor, output->big_endian, &record);
		if (step != PAGE_RECORD)
			return step;
		check_period(output, cursor->timestamp);
		encode_any(output, record, cursor->timestamp);
	}
	return PAGE_RECORD;
}
