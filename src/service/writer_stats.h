// A histogram of the sizes of the chunks that have been read from each writer. It shows a writer
// that commits chunks which are nearly empty.
#pragma once

#include "base/buffer.h"
#include "base/map.h"

// A zeroed struct is empty.
struct writer_stats {
	struct map by_sequence; // to a struct histogram
};

void writer_stats_deinit(struct writer_stats *stats);
// Writers past the first 1024 of a buffer are left out.
void writer_stats_add(struct writer_stats *stats, uint32_t sequence_id, uint32_t chunk_size);

// These append fields of a TraceStats: the bounds of the buckets, and one buffer's histograms.
void writer_stats_write_bounds(struct buffer *out);
void writer_stats_write(const struct writer_stats *stats, size_t buffer, struct buffer *out);
