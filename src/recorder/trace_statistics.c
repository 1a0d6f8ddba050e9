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

// Of one ftrace source. The kernel's counters need not start at 0.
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

// Each varint ends in its one byte below 0x80.
static uint64_t count_varints(struct span packed)
{
	const uint8_t *bytes = packed.data;
	uint64_t count = 0, high_bits = UINT64_C(0x8080808080808080);
	size_t at = 0;
	for (; at + 8 <= packed.size; at += 8)
		count += ((~load_u64(bytes + at, false) & high_bits) >> 7) * (high_bits >> 7) >> 56;
	for (; at < packed.size; at++)
		count += bytes[at] < 0x80;
	return count;
}

// Most of a bundle is short events, which are passed over without being decoded.
static uint64_t skip_events(struct span *rest)
{
	const uint8_t *at = rest->data;
	size_t left = rest->size;
	uint64_t count = 0;
	for (; left >= 2 && at[0] == WIRE_TAG(FTRACE_EVENT_BUNDLE_EVENT, WIRE_DELIMITED) &&
	       at[1] < 0x80 && at[1] <= left - 2;
	     count++) {
		left -= 2U + at[1];
		at += 2 + at[1];
	}
	*rest = (struct span){ at, left };
	return count;
}

static void add_bundle(struct trace_statistics *statistics, struct span rest)
{
	for (struct wire_field field;
	     statistics->events += skip_events(&rest), wire_take_field(&rest, &field);) {
		statistics->events += field.number == FTRACE_EVENT_BUNDLE_EVENT;
		statistics->gaps += field.number == FTRACE_EVENT_BUNDLE_LOST_EVENTS && field.value;
		statistics->bad_pages += field.number == FTRACE_EVENT_BUNDLE_ERROR;
		if (field.number == FTRACE_EVENT_BUNDLE_COMPACT_SCHED)
			statistics->events +=
				count_varints(wire_get_bytes(
					field.bytes,
					FTRACE_EVENT_BUNDLE_COMPACT_SCHED_SWITCH_NEXT_PRIO)) +
				count_varints(wire_get_bytes(
					field.bytes,
					FTRACE_EVENT_BUNDLE_COMPACT_SCHED_WAKING_PRIO));
	}
}

static void add_problem(struct strings *list, struct span text)
{
	AUTO_FREE char *line = span_to_text(text);
	if (list->count < MAX_PROBLEMS && !strings_contain(list, line))
		strings_add(list, line);
}

// Our producer names the whole data source in place of an event.
static bool is_refusal(struct span failure)
{
	AUTO_FREE char *text = span_to_text(failure);
	return text_after(text, FTRACE_SOURCE " (");
}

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

static void add_stats(struct trace_statistics *statistics, uint64_t sequence, struct span stats)
{
	uint64_t lost = 0, dropped = 0;
	FOR_EACH_FIELD(field, stats) {
		if (field->number == FTRACE_STATS_UNKNOWN_FTRACE_EVENTS)
			add_problem(&statistics->unknown_events, field->bytes);
		else if (field->number == FTRACE_STATS_FAILED_FTRACE_EVENTS)
			add_problem(is_refusal(field->bytes) ? &statistics->refusals
							     : &statistics->failures,
				    field->bytes);
		else if (field->number == FTRACE_STATS_ATRACE_ERRORS && field->bytes.size)
			add_problem(&statistics->failures, field->bytes);
		else if (field->number == FTRACE_STATS_EXCLUSIVE_FEATURE_ERROR && field->bytes.size)
			add_problem(&statistics->refusals, field->bytes);
		if (field->number != FTRACE_STATS_CPU_STATS)
			continue;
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

	// The first packet of a sequence always has the mark.
	statistics->gaps += follows_loss && map_get(&statistics->sequences, sequence);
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
