#include "wire/buffer_sink.h"

#include "trace_numbers.h"
#include "wire/writer.h"

void trace_append(struct buffer *trace, const struct span *pieces, size_t count)
{
	wire_header(trace, TRACE_PACKET, spans_size(pieces, count));
	buffer_append_spans(trace, pieces, count);
}

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	trace_append(&((struct buffer_sink *)sink)->trace, pieces, count);
	return true;
}

void buffer_sink_init(struct buffer_sink *sink)
{
	*sink = (struct buffer_sink){ .sink.write = write_packet };
}
