#include "service/service_packets.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "ipc/machine_info.h"
#include "service/query.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	MAX_OF_A_KIND = 256,
	// Between synchronization markers, between statistics, and by default between clock
	// snapshots.
	INTERVAL_MS = 10000,
};

struct service_packet {
	enum service_packet_kind kind;
	bool written;
	struct buffer bytes;
};

void service_packets_deinit(struct service_packets *packets)
{
	FOR_EACH(packet, packets->items, packets->count)
		buffer_deinit(&packet->bytes);
	free(packets->items);
}

static void remove_packet(struct service_packets *packets, size_t at)
{
	buffer_deinit(&packets->items[at].bytes);
	memmove(packets->items + at, packets->items + at + 1,
		(--packets->count - at) * sizeof(struct service_packet));
}

void service_packets_remove(struct service_packets *packets, enum service_packet_kind kind)
{
	for (size_t at = packets->count; at--;)
		if (packets->items[at].kind == kind)
			remove_packet(packets, at);
}

void service_packets_copy(struct service_packets *to, struct service_packets *from,
			  bool only_unwritten)
{
	to->clocks_ms = from->clocks_ms;
	to->wrote_preamble = only_unwritten && from->wrote_preamble;
	for (size_t i = 0; i < from->count; i++) {
		const struct service_packet *packet = &from->items[i];
		struct service_packet *copy = APPEND(to->items, to->count);
		*copy = (struct service_packet){ .kind = packet->kind,
						 .written = only_unwritten && packet->written };
		buffer_append(&copy->bytes, packet->bytes.data, packet->bytes.size);
	}
	if (!only_unwritten)
		service_packets_remove(from, SERVICE_PACKET_TRIGGER);
}

// A time of 0 is left out.
static void compose(struct buffer *packet, uint32_t field, struct span message, uint64_t boot_ns)
{
	if (boot_ns)
		wire_uint(packet, TRACE_PACKET_TIMESTAMP, boot_ns);
	wire_int(packet, TRACE_PACKET_TRUSTED_UID, (int32_t)geteuid());
	wire_uint(packet, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	// This field comes last, because a reader takes a synchronization marker for a packet's
	// end.
	wire_span(packet, field, message);
}

static void write_now(struct packet_sink *sink, uint32_t field, struct span message,
		      uint64_t boot_ns)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	compose(&packet, field, message, boot_ns);
	sink_send(sink, &packet);
}

void service_packets_add(struct session *session, enum service_packet_kind kind, uint32_t field,
			 struct span message, uint64_t boot_ns)
{
	struct service_packets *packets = &session->service_packets;
	// Make room: from the newest back, drop the packet with which this kind reaches its limit.
	for (size_t at = packets->count, newer = 0; at--;)
		if (packets->items[at].kind == kind && ++newer == MAX_OF_A_KIND)
			remove_packet(packets, at);
	struct service_packet *packet = APPEND(packets->items, packets->count);
	packet->kind = kind;
	compose(&packet->bytes, field, message, boot_ns);
}

void service_packets_add_event(struct session *session, enum service_packet_kind kind,
			       uint32_t event)
{
	if (trace_config_builtins(&session->config)->disable_service_events)
		return;
	AUTO(buffer_deinit) struct buffer message = { 0 };
	wire_uint(&message, event, true);
	service_packets_add(session, kind, TRACE_PACKET_SERVICE_EVENT, span_of(&message),
			    clock_boot_ns());
}

// The intervals count a suspend, so that a clock snapshot soon follows it.
static uint64_t now_ms(void)
{
	return clock_boot_ns() / NS_PER_MS;
}

void service_packets_add_clocks(struct session *session)
{
	const Pb__TraceConfig__BuiltinDataSource *builtins =
		trace_config_builtins(&session->config);
	bool is_first = !session->service_packets.clocks_ms;
	session->service_packets.clocks_ms = now_ms();
	if (builtins->disable_clock_snapshotting)
		return;

	AUTO(buffer_deinit) struct buffer message = { 0 };
	machine_info_write_clocks(&message, CLOCK_SNAPSHOT_CLOCKS);
	wire_uint(&message, CLOCK_SNAPSHOT_PRIMARY_TRACE_CLOCK,
		  builtins->primary_trace_clock ? (uint64_t)builtins->primary_trace_clock
						: BUILTIN_CLOCK_BOOTTIME);
	service_packets_add(session, is_first ? SERVICE_PACKET_LASTING : SERVICE_PACKET_CLOCKS,
			    TRACE_PACKET_CLOCK_SNAPSHOT, span_of(&message), 0);
}

void service_packets_refresh_clocks(struct session *session)
{
	uint32_t interval_ms = trace_config_builtins(&session->config)->snapshot_interval_ms;
	if (!interval_ms)
		interval_ms = INTERVAL_MS;
	uint64_t age_ms = now_ms() - session->service_packets.clocks_ms;
	if (session->state == SESSION_STARTED && age_ms >= interval_ms)
		service_packets_add_clocks(session);
}

// True the first time, and then once in each interval. Updates *last_ms when it returns true.
static bool is_due(uint64_t *last_ms)
{
	if (*last_ms && now_ms() - *last_ms < INTERVAL_MS)
		return false;
	*last_ms = now_ms();
	return true;
}

static void write_preamble(const struct session *session, struct packet_sink *sink)
{
	const Pb__TraceConfig__BuiltinDataSource *builtins =
		trace_config_builtins(&session->config);
	if (!builtins->disable_trace_config)
		write_now(sink, TRACE_PACKET_TRACE_CONFIG, span_of(&session->config.bytes), 0);

	AUTO(buffer_deinit) struct buffer message = { 0 };
	wire_uint(&message, TRACE_UUID_MSB, session->uuid_msb);
	wire_uint(&message, TRACE_UUID_LSB, session->uuid_lsb);
	write_now(sink, TRACE_PACKET_TRACE_UUID, span_of(&message), 0);

	message.size = 0;
	machine_info_write(&message);
	if (!builtins->disable_system_info)
		write_now(sink, TRACE_PACKET_SYSTEM_INFO, span_of(&message), 0);
}

void service_packets_write_before(struct session *session, struct packet_sink *sink)
{
	// Perfetto's fixed bytes, by which a reader can find a packet boundary in a cut trace.
	static const uint8_t marker[] = { 0x82, 0x47, 0x7a, 0x76, 0xb2, 0x8d, 0x42, 0xba,
					  0x81, 0xdc, 0x33, 0x32, 0x6d, 0x57, 0xa0, 0x79 };
	struct service_packets *packets = &session->service_packets;
	service_packets_refresh_clocks(session);
	if (!packets->wrote_preamble)
		write_preamble(session, sink);
	packets->wrote_preamble = true;
	if (is_due(&packets->marker_ms))
		write_now(sink, TRACE_PACKET_SYNCHRONIZATION_MARKER,
			  (struct span){ marker, sizeof(marker) }, 0);

	for (size_t i = 0; i < packets->count;) {
		struct service_packet *packet = &packets->items[i];
		if (packet->kind == SERVICE_PACKET_CLONE && session->state != SESSION_CLONED) {
			i++;
			continue;
		}
		if (!packet->written)
			sink_write(sink, span_of(&packet->bytes));
		packet->written = true;
		if (packet->kind == SERVICE_PACKET_LASTING)
			i++;
		else
			remove_packet(packets, i);
	}
}

static void write_histograms(const struct session *session, struct buffer *stats)
{
	writer_stats_write_bounds(stats);
	for (size_t i = 0; i < session->buffer_count; i++)
		writer_stats_write(trace_buffer_writer_stats(session->buffers[i].data), i, stats);
}

void service_packets_write_after(struct session *session, struct packet_sink *sink, bool is_final)
{
	// Perfetto's importer takes this event to mean that the data of all flushes that the trace
	// has reported so far has been read. So a flush that ended during this pass stays in the
	// queue until the start of the next.
	AUTO(buffer_deinit) struct buffer message = { 0 };
	wire_uint(&message, TRACING_SERVICE_EVENT_READ_TRACING_BUFFERS_COMPLETED, true);
	if (!trace_config_builtins(&session->config)->disable_service_events)
		write_now(sink, TRACE_PACKET_SERVICE_EVENT, span_of(&message), clock_boot_ns());

	if (is_due(&session->service_packets.stats_ms) || is_final) {
		message.size = 0;
		// Until the end, the sources' checkpoints would be ahead of their packets.
		query_write_stats(session, is_final, &message);
		if (is_final &&
		    !trace_config_builtins(&session->config)->disable_chunk_usage_histograms)
			write_histograms(session, &message);
		write_now(sink, TRACE_PACKET_TRACE_STATS, span_of(&message), 0);
	}
}
