#include "service/writer_stats.h"

#include "base/alloc.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define FIELD(name) TRACE_STATS_WRITER_STATS_##name

// The largest size in each bucket but the last, as in Perfetto.
static const uint16_t bounds[] = { 8, 32, 128, 512, 1024, 2048, 4096, 8192, 12288, 16384 };

enum {
	BUCKETS = ARRAY_SIZE(bounds) + 1,
	MAX_WRITERS = 1024,
};

struct histogram {
	uint64_t counts[BUCKETS], sums[BUCKETS];
};

void writer_stats_deinit(struct writer_stats *stats)
{
	FOR_EACH(slot, stats->by_sequence.slots, stats->by_sequence.capacity)
		if (slot->value)
			free(map_get_pointer(&stats->by_sequence, slot->key));
	map_deinit(&stats->by_sequence);
}

void writer_stats_add(struct writer_stats *stats, uint32_t sequence_id, uint32_t chunk_size)
{
	struct histogram *histogram = map_get_pointer(&stats->by_sequence, sequence_id);
	if (!histogram) {
		if (stats->by_sequence.count == MAX_WRITERS)
			return;
		histogram = xcalloc(1, sizeof(*histogram));
		map_set(&stats->by_sequence, sequence_id, (uintptr_t)histogram);
	}
	size_t bucket = 0;
	while (bucket < ARRAY_SIZE(bounds) && chunk_size > bounds[bucket])
		bucket++;
	histogram->counts[bucket]++;
	histogram->sums[bucket] += chunk_size;
}

void writer_stats_write_bounds(struct buffer *out)
{
	FOR_EACH(bound, bounds, ARRAY_SIZE(bounds))
		wire_uint(out, TRACE_STATS_CHUNK_PAYLOAD_HISTOGRAM_DEF, *bound);
}

static void write_packed(struct buffer *out, uint32_t number, const uint64_t *values)
{
	size_t begun = wire_begin(out, number);
	FOR_EACH(value, values, BUCKETS)
		wire_varint(out, *value);
	wire_end(out, begun);
}

void writer_stats_write(const struct writer_stats *stats, size_t buffer, struct buffer *out)
{
	FOR_EACH(slot, stats->by_sequence.slots, stats->by_sequence.capacity) {
		if (!slot->value)
			continue;
		const struct histogram *histogram = map_get_pointer(&stats->by_sequence, slot->key);
		size_t begun = wire_begin(out, TRACE_STATS_WRITER_STATS);
		wire_uint(out, FIELD(SEQUENCE_ID), slot->key);
		wire_uint(out, FIELD(BUFFER), buffer);
		write_packed(out, FIELD(CHUNK_PAYLOAD_HISTOGRAM_COUNTS), histogram->counts);
		write_packed(out, FIELD(CHUNK_PAYLOAD_HISTOGRAM_SUM), histogram->sums);
		wire_end(out, begun);
	}
}
