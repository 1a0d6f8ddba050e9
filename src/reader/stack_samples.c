#include "reader/stack_samples.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/perf_counters.h"
#include "reader/track_events.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_DEPTH = 2048,
	MAX_PATH_BYTES = 4096,
	MAX_NAME = 255,
	MAX_FOLLOWERS = 64,
};

static uint32_t interned_text(struct decoder *d, uint32_t table, uint64_t id)
{
	return stack_table_add_text(&d->facts->stacks, decoder_interned(d, table, id));
}

static struct frame read_frame(struct decoder *d, uint64_t id)
{
	struct span frame = decoder_interned(d, INTERNED_DATA_FRAMES, id);
	struct span mapping =
		decoder_interned(d, INTERNED_DATA_MAPPINGS, wire_get_uint(frame, FRAME_MAPPING_ID));
	struct buffer *path = &d->descriptor;
	path->size = 0;
	FOR_EACH_NUMBERED(part, mapping, MAPPING_PATH_STRING_IDS) {
		struct span text = decoder_interned(d, INTERNED_DATA_MAPPING_PATHS, part->value);
		if (path->size + text.size >= MAX_PATH_BYTES)
			break;
		buffer_append(path, "/", 1);
		buffer_append(path, text.data, text.size);
	}
	return (struct frame){
		.address = wire_get_uint(frame, FRAME_REL_PC),
		.function = interned_text(d, INTERNED_DATA_FUNCTION_NAMES,
					  wire_get_uint(frame, FRAME_FUNCTION_NAME_ID)),
		.file = stack_table_add_text(&d->facts->stacks, span_of(path)),
		.build_id = interned_text(d, INTERNED_DATA_BUILD_IDS,
					  wire_get_uint(mapping, MAPPING_BUILD_ID)),
	};
}

// Returns the number of an interned callstack with SAMPLE_HAS_STACK, or 0 for the id 0. If a ring
// has overwritten its interned data, the stack has only the frame CUT_FRAME_NAME.
static uint64_t find_stack(struct decoder *d, uint64_t id)
{
	if (!id)
		return 0;
	struct stack_table *table = &d->facts->stacks;
	uint32_t stack = (uint32_t)map_get(&d->sequence->stacks, id);
	if (stack)
		return stack | SAMPLE_HAS_STACK;
	struct span callstack = decoder_interned(d, INTERNED_DATA_CALLSTACKS, id);
	size_t depth = 0;
	FOR_EACH_NUMBERED(frame, callstack, CALLSTACK_FRAME_IDS) {
		if (++depth > MAX_DEPTH)
			break;
		stack = stack_table_push(table, stack, read_frame(d, frame->value));
	}
	d->facts->unreadable += depth > MAX_DEPTH || table->is_full;
	if (stack)
		map_set(&d->sequence->stacks, id, stack);
	else
		stack = stack_table_push(
			table, 0,
			(struct frame){ .function = stack_table_add_text(
						table, span_of_text(CUT_FRAME_NAME)) });
	return stack | SAMPLE_HAS_STACK;
}

static void add_argument(struct decoder *d, struct span name, uint64_t value)
{
	size_t begun = wire_begin(&d->scratch, TRACK_EVENT_DEBUG_ANNOTATIONS);
	wire_span(&d->scratch, DEBUG_ANNOTATION_NAME, name);
	wire_uint(&d->scratch, DEBUG_ANNOTATION_UINT_VALUE, value);
	wire_end(&d->scratch, begun);
}

// The name of a timebase or a follower. The two messages number the same fields differently.
static struct span name_of(struct span event, uint32_t name_field, uint32_t tracepoint_field,
			   uint32_t counter_field)
{
	struct span name = wire_get_bytes(event, name_field);
	if (!name.size)
		name = wire_get_bytes(wire_get_bytes(event, tracepoint_field),
				      PERF_EVENTS_TRACEPOINT_NAME);
	const struct perf_counter *counter =
		perf_counter_numbered(wire_get_uint(event, counter_field));
	if (!name.size)
		name = span_of_text(counter ? counter->name : "samples");
	name.size = MIN(name.size, MAX_NAME);
	return name;
}

// The CPU time that one sample stands for. 0 if the timebase counts something else.
static uint64_t period_of(struct span timebase)
{
	const struct perf_counter *counter =
		perf_counter_numbered(wire_get_uint(timebase, PERF_EVENTS_TIMEBASE_COUNTER));
	uint64_t frequency = wire_get_uint(timebase, PERF_EVENTS_TIMEBASE_FREQUENCY);
	if (!perf_counter_is_clock(counter))
		return 0;
	return frequency ? NS_PER_S / frequency
			 : wire_get_uint(timebase, PERF_EVENTS_TIMEBASE_PERIOD);
}

static void add_followers(struct decoder *d, struct span sample, struct span defaults)
{
	size_t count = 0;
	FOR_EACH_NUMBERED(value, sample, SAMPLE_FOLLOWER_COUNTS) {
		struct wire_field follower = { 0 };
		while (follower.number != SAMPLE_DEFAULTS_FOLLOWERS)
			if (++count > MAX_FOLLOWERS || !wire_take_field(&defaults, &follower))
				return;
		add_argument(d,
			     name_of(follower.bytes, FOLLOWER_EVENT_NAME, FOLLOWER_EVENT_TRACEPOINT,
				     FOLLOWER_EVENT_COUNTER),
			     value->value);
	}
}

static void add_sample(struct decoder *d, struct record record, uint64_t pid, uint64_t stack,
		       struct span name)
{
	if (record.tid && record.tid <= INT32_MAX)
		threads_fill_in(&d->machine->threads, record.tid, pid, NO_BYTES);
	record.type = RECORD_STACK_SAMPLE;
	add_named_record(d, record, stack, name);
}

static void decode_perf_sample(struct decoder *d, struct span sample, struct record record)
{
	uint64_t cpu = wire_get_uint_or(sample, SAMPLE_CPU, NO_CPU);
	uint64_t lost = wire_get_uint(sample, SAMPLE_KERNEL_RECORDS_LOST);
	record.cpu = (uint16_t)(cpu < TRANSLATOR_MAX_CPUS ? cpu : NO_CPU);
	if (lost)
		decoder_add_loss(d, record, (struct loss){ lost, .is_of_track = true });
	if (lost || wire_get_bytes(sample, SAMPLE_PRODUCER_EVENT).data)
		return;
	struct span defaults = span_of(&d->sequence->sample_defaults);
	struct span timebase = wire_get_bytes(defaults, SAMPLE_DEFAULTS_TIMEBASE);
	uint64_t stack = find_stack(d, wire_get_uint(sample, SAMPLE_CALLSTACK_IID));
	uint64_t period = period_of(timebase);
	if (period)
		add_argument(d, span_of_text("period_ns"), period);
	add_argument(d, span_of_text("count"), wire_get_uint(sample, SAMPLE_TIMEBASE_COUNT));
	add_followers(d, sample, defaults);
	record.tid = (uint32_t)wire_get_uint(sample, SAMPLE_TID);
	add_sample(d, record, wire_get_uint(sample, SAMPLE_PID),
		   stack | (period ? SAMPLE_IS_OF_TIME : 0),
		   name_of(timebase, PERF_EVENTS_TIMEBASE_NAME, PERF_EVENTS_TIMEBASE_TRACEPOINT,
			   PERF_EVENTS_TIMEBASE_COUNTER));
}

static void decode_weighted_sample(struct decoder *d, struct span sample, struct record record)
{
	struct span task = wire_get_bytes(sample, STACK_SAMPLE_TASK_CONTEXT);
	struct span counter = wire_get_bytes(span_of(&d->sequence->sample_defaults),
					     STACK_SAMPLE_DEFAULTS_PRIMARY_DESCRIPTOR);
	struct span name = name_of(counter, STACK_SAMPLE_COUNTER_DESCRIPTOR_NAME, 0, 0);
	uint64_t stack = find_stack(d, wire_get_uint(sample, STACK_SAMPLE_CALLSTACK_IID));
	bool is_wait = span_equal(name, span_of_text("off-cpu"));
	if (wire_get_uint(counter, STACK_SAMPLE_COUNTER_DESCRIPTOR_UNIT) ==
	    STACK_SAMPLE_UNIT_NANOSECONDS)
		stack |= is_wait ? SAMPLE_IS_OF_WAIT : SAMPLE_IS_OF_TIME;
	add_argument(d, span_of_text(is_wait ? "wait_ns" : "weight"),
		     wire_get_uint(sample, STACK_SAMPLE_PRIMARY_WEIGHT));
	record.tid = (uint32_t)wire_get_uint_or(task, STACK_SAMPLE_TASK_CONTEXT_TID, NO_TID);
	add_sample(d, record, wire_get_uint(task, STACK_SAMPLE_TASK_CONTEXT_PID), stack, name);
}

void decode_stack_sample(struct decoder *d, uint32_t number, struct span sample,
			 struct record record)
{
	d->scratch.size = 0;
	if (number == TRACE_PACKET_PERF_SAMPLE)
		decode_perf_sample(d, sample, record);
	else
		decode_weighted_sample(d, sample, record);
}
