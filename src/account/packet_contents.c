#include "account/packet_contents.h"

#include "base/bytes.h"
#include "trace_numbers.h"
#include "wire/fast_reader.h"

// Counts the bytes below 0x80, since each varint ends in one and has no other.
static uint64_t count_varints(struct span packed)
{
	const uint8_t *bytes = packed.data;
	const uint64_t low_bits = UINT64_C(0x0101010101010101);
	uint64_t count = 0;
	size_t at = 0;
	for (; at + 8 <= packed.size; at += 8) {
		// Each byte of `ends` is 1 or 0. The multiplication sums them into the top byte.
		uint64_t ends = (~load_u64(bytes + at, false) >> 7) & low_bits;
		count += (ends * low_bits) >> 56;
	}
	for (; at < packed.size; at++)
		count += bytes[at] < 0x80;
	return count;
}

// A fast path. Most of a bundle is a run of events whose tag and length are one byte each. This
// steps over such a run without decoding it, and returns the number of its events.
static uint64_t skip_short_events(struct span *rest)
{
	struct span left = *rest, event; // a copy, which can stay in registers
	uint64_t count = 0;
	while (fast_take_short_bytes(&left, FTRACE_EVENT_BUNDLE_EVENT, &event))
		count++;
	*rest = left;
	return count;
}

// CompactSched has a packed array for each field. Each event has one priority.
static uint64_t count_compact_events(struct span compact)
{
	struct span switches =
		wire_get_bytes(compact, FTRACE_EVENT_BUNDLE_COMPACT_SCHED_SWITCH_NEXT_PRIO);
	struct span wakings =
		wire_get_bytes(compact, FTRACE_EVENT_BUNDLE_COMPACT_SCHED_WAKING_PRIO);
	return count_varints(switches) + count_varints(wakings);
}

static void add_bundle(struct packet_contents *contents, struct span rest)
{
	contents->has_bundle = true;
	for (;;) {
		contents->kernel_events += skip_short_events(&rest);
		struct wire_field field;
		if (!wire_take_field(&rest, &field))
			return;
		if (field.number == FTRACE_EVENT_BUNDLE_EVENT)
			contents->kernel_events++;
		else if (field.number == FTRACE_EVENT_BUNDLE_COMPACT_SCHED)
			contents->kernel_events += count_compact_events(field.bytes);
		else if (field.number == FTRACE_EVENT_BUNDLE_LOST_EVENTS)
			contents->marks_loss = field.value;
		else if (field.number == FTRACE_EVENT_BUNDLE_LOST_EVENT_COUNT)
			contents->marked_events = field.value;
		else if (field.number == FTRACE_EVENT_BUNDLE_ERROR)
			contents->has_bad_page = true;
	}
}

struct packet_contents packet_contents_of(struct span packet)
{
	struct packet_contents contents = { 0 };
	FOR_EACH_FIELD(field, packet) {
		switch (field->number) {
		case TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID:
			contents.sequence = field->value;
			break;
		case TRACE_PACKET_FTRACE_EVENTS:
			add_bundle(&contents, field->bytes);
			break;
		case TRACE_PACKET_TRACK_EVENT:
			contents.track_events = 1;
			break;
		case TRACE_PACKET_PERF_SAMPLE:
			contents.samples =
				!wire_get_uint(field->bytes, SAMPLE_KERNEL_RECORDS_LOST) &&
				!wire_get_bytes(field->bytes, SAMPLE_PRODUCER_EVENT).data;
			break;
		case TRACE_PACKET_STACK_SAMPLE:
			contents.samples = 1;
			break;
		case TRACE_PACKET_LOST_EVENT_COUNT:
			contents.marks_loss = true;
			contents.marked_events = field->value;
			break;
		case TRACE_PACKET_PREVIOUS_PACKET_DROPPED:
			contents.follows_loss = field->value;
			break;
		case TRACE_PACKET_REPEATED_EVENT_COUNT:
			contents.repeated_events = field->value;
			break;
		case TRACE_PACKET_IS_COPY:
			contents.is_copy = field->value;
			break;
		case TRACE_PACKET_CHECKPOINT:
			contents.checkpoint = field->bytes;
			break;
		case TRACE_PACKET_FTRACE_STATS:
			contents.ftrace_stats = field->bytes;
			break;
		case TRACE_PACKET_TRACE_STATS:
			contents.trace_stats = field->bytes;
			break;
		case TRACE_PACKET_TRACE_CONFIG:
			contents.trace_config = field->bytes;
			break;
		default:
			break;
		}
	}
	return contents;
}
