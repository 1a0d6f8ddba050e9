#include "recorder/trace_statistics.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "recorder/config_builder.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	// So that memory stays bounded, whatever producers send.
	MAX_SEQUENCES = 1 << 16,
	MAX_FTRACE_SOURCES = 256,
	MAX_PROBLEMS = 1000,
};

// The counters that one ftrace source has last reported. The kernel's need not start at 0.
struct kernel_counters {
	uint64_t sequence;
	uint64_t lost_at_start, lost, dropped_by_producer, unpaired_slices;
};

struct service_losses service_losses_read(struct span stats)
{
	struct service_losses losses = {
		.malformed = wire_get_uint(stats, TRACE_STATS_INVALID_PACKETS),
		.failed_flushes = wire_get_uint(stats, TRACE_STATS_FLUSHES_FAILED),
	};
	FOR_EACH_NUMBERED(buffer, stats, TRACE_STATS_BUFFER_STATS) {
#define GET(name) wire_get_uint(buffer->bytes, TRACE_STATS_BUFFER_STATS_##name)
		losses.buffer_bytes += GET(BUFFER_SIZE);
		losses.written_bytes += GET(BYTES_WRITTEN);
		losses.overwritten_bytes += GET(BYTES_OVERWRITTEN);
		losses.overwritten_chunks += GET(CHUNKS_OVERWRITTEN);
		losses.discarded_chunks += GET(CHUNKS_DISCARDED);
		losses.malformed += GET(ABI_VIOLATIONS);
		losses.abandoned_packets += GET(TRACE_WRITER_PACKET_LOSS);
#undef GET
	}
	return losses;
}

void trace_statistics_deinit(struct trace_statistics *statistics)
{
	strings_deinit(&statistics->unknown_events);
	strings_deinit(&statistics->failures);
	strings_deinit(&statistics->refusals);
	map_deinit(&statistics->sequences);
	free(statistics->counters);
}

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
	const uint8_t *at = rest->data;
	size_t left = rest->size;
	uint64_t count = 0;
	while (left >= 2 && at[0] == WIRE_TAG(FTRACE_EVENT_BUNDLE_EVENT, WIRE_DELIMITED)) {
		size_t length = at[1];
		if (length >= 0x80 || length > left - 2)
			break;
		left -= 2 + length;
		at += 2 + length;
		count++;
	}
	*rest = (struct span){ at, left };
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

static void add_bundle(struct trace_statistics *statistics, struct span rest)
{
	for (;;) {
		statistics->events += skip_short_events(&rest);
		struct wire_field field;
		if (!wire_take_field(&rest, &field))
			return;
		if (field.number == FTRACE_EVENT_BUNDLE_EVENT)
			statistics->events++;
		else if (field.number == FTRACE_EVENT_BUNDLE_COMPACT_SCHED)
			statistics->events += count_compact_events(field.bytes);
		else if (field.number == FTRACE_EVENT_BUNDLE_LOST_EVENTS && field.value)
			statistics->gaps++;
		else if (field.number == FTRACE_EVENT_BUNDLE_ERROR)
			statistics->bad_pages++;
	}
}

static void add_problem(struct strings *list, struct span text)
{
	AUTO_FREE char *line = span_to_text(text);
	if (list->count < MAX_PROBLEMS && !strings_contain(list, line))
		strings_add(list, line);
}

// When our producer refuses a whole source, it reports the source's name in place of an event's.
static bool is_refusal(struct span failure)
{
	AUTO_FREE char *text = span_to_text(failure);
	return text_after(text, FTRACE_SOURCE " (");
}

// Adds an entry for a new sequence. NULL if there are too many.
static struct kernel_counters *find_counters(struct trace_statistics *statistics, uint64_t sequence)
{
	FOR_EACH(counters, statistics->counters, statistics->counter_count)
		if (counters->sequence == sequence)
			return counters;
	if (statistics->counter_count == MAX_FTRACE_SOURCES)
		return NULL;
	struct kernel_counters *counters = APPEND(statistics->counters, statistics->counter_count);
	counters->sequence = sequence;
	return counters;
}

// `stats` is an FtraceStats.
static void add_problems(struct trace_statistics *statistics, struct span stats)
{
	FOR_EACH_FIELD(field, stats) {
		if (field->number == FTRACE_STATS_UNKNOWN_FTRACE_EVENTS) {
			add_problem(&statistics->unknown_events, field->bytes);
		} else if (field->number == FTRACE_STATS_FAILED_FTRACE_EVENTS) {
			if (is_refusal(field->bytes))
				add_problem(&statistics->refusals, field->bytes);
			else
				add_problem(&statistics->failures, field->bytes);
		} else if (field->number == FTRACE_STATS_ATRACE_ERRORS && field->bytes.size) {
			add_problem(&statistics->failures, field->bytes);
		} else if (field->number == FTRACE_STATS_EXCLUSIVE_FEATURE_ERROR &&
			   field->bytes.size) {
			add_problem(&statistics->refusals, field->bytes);
		}
	}
}

// The counters in an FtraceStats are cumulative, so only their growth is added.
static void add_stats(struct trace_statistics *statistics, uint64_t sequence, struct span stats)
{
	add_problems(statistics, stats);
	uint64_t lost = 0, dropped = 0;
	FOR_EACH_NUMBERED(field, stats, FTRACE_STATS_CPU_STATS) {
		dropped += wire_get_uint(field->bytes, FTRACE_CPU_STATS_DROPPED_BY_PRODUCER);
		lost += wire_get_uint(field->bytes, FTRACE_CPU_STATS_OVERRUN) +
			wire_get_uint(field->bytes, FTRACE_CPU_STATS_COMMIT_OVERRUN) +
			wire_get_uint(field->bytes, FTRACE_CPU_STATS_DROPPED_EVENTS);
	}

	struct kernel_counters *counters = find_counters(statistics, sequence);
	if (!counters)
		return;
	if (wire_get_uint(stats, FTRACE_STATS_PHASE) == FTRACE_STATS_START_OF_TRACE) {
		counters->lost_at_start = lost;
		return;
	}
	// The producer's own drops are a part of dropped_events, but are no loss in the kernel.
	lost -= MIN(lost, dropped + counters->lost_at_start);
	statistics->kernel_lost += lost - counters->lost;
	statistics->producer_lost += dropped - counters->dropped_by_producer;
	uint64_t unpaired = wire_get_uint(stats, FTRACE_STATS_UNPAIRED_SLICES);
	statistics->unpaired_slices += unpaired - counters->unpaired_slices;
	counters->unpaired_slices = unpaired;
	counters->lost = lost;
	counters->dropped_by_producer = dropped;
}

void trace_statistics_add(struct trace_statistics *statistics, struct span packet)
{
	struct span bundle = NO_BYTES, stats = NO_BYTES;
	uint64_t sequence = 0;
	bool follows_loss = false, is_track_event = false;
	FOR_EACH_FIELD(field, packet) {
		if (field->number == TRACE_PACKET_FTRACE_EVENTS)
			bundle = field->bytes;
		else if (field->number == TRACE_PACKET_TRACK_EVENT)
			is_track_event = true;
		else if (field->number == TRACE_PACKET_FTRACE_STATS)
			stats = field->bytes;
		else if (field->number == TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID)
			sequence = field->value;
		else if (field->number == TRACE_PACKET_PREVIOUS_PACKET_DROPPED)
			follows_loss = field->value;
		else if (field->number == TRACE_PACKET_TRACE_STATS)
			statistics->service = service_losses_read(field->bytes);
	}
	if (sequence == SERVICE_SEQUENCE_ID)
		return;

	// The first packet of a sequence always has previous_packet_dropped, so that one is no gap.
	if (follows_loss && map_get(&statistics->sequences, sequence))
		statistics->gaps++;
	if (statistics->sequences.count == MAX_SEQUENCES)
		map_clear(&statistics->sequences);
	map_set(&statistics->sequences, sequence, true);
	if (bundle.data)
		add_bundle(statistics, bundle);
	else if (stats.data)
		add_stats(statistics, sequence, stats);
	else if (is_track_event)
		statistics->track_events++;
	else
		statistics->other_packets++;
}
