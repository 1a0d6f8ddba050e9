#include "service/readout.h"

#include "base/clock.h"
#include "service/packet_check.h"
#include "service/service_packets.h"
#include "trace_numbers.h"
#include "wire/varint.h"

enum {
	STEP_SIZE = 100 << 10,
	PACKET_COST = 32, // added to each packet's size, so that tiny ones use up a step too
};

// A packet of which nothing is left is dropped.
static bool write_filtered(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct readout *readout = (struct readout *)sink;
	struct filter_stats *stats = &readout->session->filter_stats;
	uint64_t start_ns = clock_boot_ns();
	readout->joined.size = readout->filtered.size = 0;
	buffer_append_spans(&readout->joined, pieces, count);
	if (!trace_filter_packet(readout->session->config.filter, span_of(&readout->joined),
				 &readout->filtered))
		stats->errors++;
	stats->input_packets++;
	stats->input_bytes += readout->joined.size;
	stats->output_bytes += readout->filtered.size;
	stats->time_ns += clock_boot_ns() - start_ns;
	readout->last_discarded = readout->joined.size - readout->filtered.size;
	return !readout->filtered.size ||
	       sink_write(readout->after_filter, span_of(&readout->filtered));
}

static bool write_packet(void *context, const struct buffered_packet *packet)
{
	struct readout *readout = context;
	size_t cost = spans_size(packet->pieces, packet->count) + PACKET_COST;
	readout->budget -= MIN(cost, readout->budget);
	if (!packet_is_acceptable(packet->pieces, packet->count,
				  packet->origin->trust == TRUSTED)) {
		readout->session->invalid_packets++;
		return readout->budget > 0;
	}

	uint8_t trusted[8 * VARINT_MAX_SIZE], *end = trusted;
	end = varint_put_field(end, TRACE_PACKET_TRUSTED_UID,
			       (uint64_t)(int32_t)packet->origin->uid);
	end = varint_put_field(end, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID,
			       packet->origin->sequence_id);
	if (packet->origin->pid)
		end = varint_put_field(end, TRACE_PACKET_TRUSTED_PID, packet->origin->pid);
	if (packet->loss_before)
		end = varint_put_field(end, TRACE_PACKET_PREVIOUS_PACKET_DROPPED,
				       packet->loss_before);
	packet->pieces[packet->count] = (struct span){ trusted, (size_t)(end - trusted) };
	readout->sink->write(readout->sink, packet->pieces, packet->count + 1);
	readout->session->buffers[readout->buffer].filtered_bytes += readout->last_discarded;
	return readout->budget > 0;
}

static void begin(struct readout *readout, struct session *session, struct packet_sink *sink)
{
	*readout = (struct readout){
		.filtering.write = write_filtered,
		.leaves_filter = readout->leaves_filter,
		.is_running = true,
		.is_final = session->state == SESSION_ENDED || session->state == SESSION_CLONED,
		.session = session,
		.after_filter = session->compression.codec ? &readout->compressor.sink : sink,
	};
	compressing_sink_init(&readout->compressor, session->compression, sink);
	bool filters = session->config.filter && !readout->leaves_filter;
	readout->sink = filters ? &readout->filtering : readout->after_filter;
	service_packets_write_before(session, readout->sink);
	FOR_EACH(buffer, session->buffers, session->buffer_count)
		trace_buffer_begin_read(buffer->data, readout->is_final,
					uv_now(session->service->loop));
}

// A session that has triggers gives no data until one has come. In CLONE_SNAPSHOT mode it never
// does, because its data is for its clones.
static bool withholds_data(const struct session *session)
{
	int mode = session->config.trigger_mode;
	if (!mode || session->state == SESSION_CLONED)
		return false;
	return !session->was_triggered || mode == TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT;
}

bool readout_step(struct readout *readout, struct session *session, struct packet_sink *sink)
{
	if (!readout->is_running) {
		readout->is_final = session->state == SESSION_ENDED;
		if (withholds_data(session))
			return true;
		begin(readout, session, sink);
	}
	readout->budget = STEP_SIZE;
	while (readout->buffer < session->buffer_count &&
	       trace_buffer_read(session->buffers[readout->buffer].data, write_packet, readout))
		readout->buffer++;

	bool is_over = readout->buffer == session->buffer_count;
	if (is_over)
		service_packets_write_after(session, readout->sink, readout->is_final);
	compressing_sink_flush(&readout->compressor);
	if (is_over)
		readout_deinit(readout);
	return is_over;
}

void readout_deinit(struct readout *readout)
{
	compressing_sink_deinit(&readout->compressor);
	buffer_deinit(&readout->joined);
	buffer_deinit(&readout->filtered);
	readout->is_running = false;
}
