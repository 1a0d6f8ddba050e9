#include "account/service_counters.h"

#include "trace_numbers.h"
#include "wire/reader.h"

struct service_counters service_counters_read(struct span stats)
{
	struct service_counters counters = {
		.history = { wire_get_uint(stats, TRACE_STATS_COMPLETE_SINCE),
			     wire_get_uint(stats, TRACE_STATS_HISTORY),
			     wire_get_uint(stats, TRACE_STATS_WANTED_HISTORY) },
		.malformed = wire_get_uint(stats, TRACE_STATS_INVALID_PACKETS),
	};
	FOR_EACH_NUMBERED(buffer, stats, TRACE_STATS_BUFFER_STATS) {
#define GET(name) wire_get_uint(buffer->bytes, TRACE_STATS_BUFFER_STATS_##name)
		counters.buffer_bytes += GET(BUFFER_SIZE);
		counters.written_bytes += GET(BYTES_WRITTEN);
		counters.overwritten_bytes += GET(BYTES_OVERWRITTEN);
		counters.overwritten_chunks += GET(CHUNKS_OVERWRITTEN);
		counters.discarded_chunks += GET(CHUNKS_DISCARDED);
		counters.malformed += GET(ABI_VIOLATIONS);
		counters.abandoned_packets += GET(TRACE_WRITER_PACKET_LOSS);
#undef GET
	}
	return counters;
}

void service_counters_add_gaps(const struct service_counters *counters, bool overwrites_by_design,
			       struct losses *losses)
{
	if (counters->discarded_chunks || (counters->overwritten_chunks && !overwrites_by_design))
		losses->by[LOSS_SERVICE_BUFFER].gaps++;
	if (counters->abandoned_packets)
		losses->by[LOSS_SHARED_MEMORY].gaps++;
	if (counters->malformed)
		losses->by[LOSS_MALFORMED].gaps++;
}
