#include "service/service_packets.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "ipc/machine_info.h"
#include "service/model.h"
#include "service/query.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	MAX_OF_A_KIND = 256,
	INTERVAL_MS = 10000,
};

struct note {
	enum note_kind kind;
	bool written;
	struct buffer packet;
};

void notes_deinit(struct notes *notes)
{
	FOR_EACH(note, notes->items, notes->count)
		buffer_deinit(&note->packet);
	free(notes->items);
}

static void remove_note(struct notes *notes, size_t at)
{
	buffer_deinit(&notes->items[at].packet);
	memmove(notes->items + at, notes->items + at + 1,
		(--notes->count - at) * sizeof(struct note));
}

void notes_remove(struct notes *notes, enum note_kind kind)
{
	for (size_t at = notes->count; at--;)
		if (notes->items[at].kind == kind)
			remove_note(notes, at);
}

void notes_copy(struct notes *to, struct notes *from, bool only_unwritten)
{
	to->clocks_ms = from->clocks_ms;
	to->wrote_opening = only_unwritten && from->wrote_opening;
	for (size_t i = 0; i < from->count; i++) {
		const struct note *note = &from->items[i];
		struct note *copy = APPEND(to->items, to->count);
		*copy = (struct note){ note->kind, only_unwritten && note->written, { 0 } };
		buffer_append(&copy->packet, note->packet.data, note->packet.size);
	}
	if (!only_unwritten)
		notes_remove(from, NOTE_TRIGGER);
}

// A time of 0 is left out.
static void compose(struct buffer *packet, uint32_t field, struct span message, uint64_t boot_ns)
{
	if (boot_ns)
		wire_uint(packet, TRACE_PACKET_TIMESTAMP, boot_ns);
	wire_int(packet, TRACE_PACKET_TRUSTED_UID, (int32_t)geteuid());
	wire_uint(packet, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	wire_span(packet, field, message); // last, as the synchronization marker has to be
}

static void write_now(struct packet_sink *sink, uint32_t field, struct span message,
		      uint64_t boot_ns)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	compose(&packet, field, message, boot_ns);
	sink_send(sink, &packet);
}

void notes_add(struct session *session, enum note_kind kind, uint32_t field, struct span message,
	       uint64_t boot_ns)
{
	struct notes *notes = &session->notes;
	for (size_t at = notes->count, newer = 0; at--;)
		if (notes->items[at].kind == kind && ++newer == MAX_OF_A_KIND)
			remove_note(notes, at);
	struct note *note = APPEND(notes->items, notes->count);
	note->kind = kind;
	compose(&note->packet, field, message, boot_ns);
}

void notes_add_event(struct session *session, enum note_kind kind, uint32_t event)
{
	if (trace_config_builtins(&session->config)->disable_service_events)
		return;
	AUTO(buffer_deinit) struct buffer message = { 0 };
	wire_uint(&message, event, true);
	notes_add(session, kind, TRACE_PACKET_SERVICE_EVENT, span_of(&message), clock_boot_ns());
}

void notes_add_clocks(struct session *session)
{
	const Pb__TraceConfig__BuiltinDataSource *builtins =
		trace_config_builtins(&session->config);
	bool is_first = !session->notes.clocks_ms;
	session->notes.clocks_ms = uv_now(session->service->loop);
	if (builtins->disable_clock_snapshotting)
		return;

	AUTO(buffer_deinit) struct buffer message = { 0 };
	machine_info_write_clocks(&message, CLOCK_SNAPSHOT_CLOCKS);
	wire_uint(&message, CLOCK_SNAPSHOT_PRIMARY_TRACE_CLOCK,
		  builtins->primary_trace_clock ? (uint64_t)builtins->primary_trace_clock
						: BUILTIN_CLOCK_BOOTTIME);
	notes_add(session, is_first ? NOTE_LASTING : NOTE_CLOCKS, TRACE_PACKET_CLOCK_SNAPSHOT,
		  span_of(&message), 0);
}

void notes_refresh_clocks(struct session *session)
{
	uint32_t interval_ms = trace_config_builtins(&session->config)->snapshot_interval_ms;
	if (session->state == SESSION_STARTED &&
	    uv_now(session->service->loop) - session->notes.clocks_ms >=
		    (interval_ms ? interval_ms : INTERVAL_MS))
		notes_add_clocks(session);
}

static bool is_due(const struct session *session, uint64_t *last_ms)
{
	uint64_t now_ms = uv_now(session->service->loop);
	if (*last_ms && now_ms - *last_ms < INTERVAL_MS)
		return false;
	*last_ms = now_ms;
	return true;
}

static void write_opening(const struct session *session, struct packet_sink *sink)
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

void notes_write_before(struct session *session, struct packet_sink *sink)
{
	static const uint8_t marker[] = { 0x82, 0x47, 0x7a, 0x76, 0xb2, 0x8d, 0x42, 0xba,
					  0x81, 0xdc, 0x33, 0x32, 0x6d, 0x57, 0xa0, 0x79 };
	struct notes *notes = &session->notes;
	notes_refresh_clocks(session);
	if (!notes->wrote_opening)
		write_opening(session, sink);
	notes->wrote_opening = true;
	if (is_due(session, &notes->marker_ms))
		write_now(sink, TRACE_PACKET_SYNCHRONIZATION_MARKER,
			  (struct span){ marker, sizeof(marker) }, 0);

	for (size_t i = 0; i < notes->count; i++) {
		struct note *note = &notes->items[i];
		if (!note->written)
			sink_write(sink, span_of(&note->packet));
		note->written = true;
		if (note->kind != NOTE_LASTING) // those are for a later clone
			remove_note(notes, i--);
	}
}

void notes_write_after(struct session *session, struct packet_sink *sink, bool is_final)
{
	// The importer takes this to mean that all data up to the flushes noted so far has been
	// read. So a flush that ended during the pass is noted only at the start of the next.
	AUTO(buffer_deinit) struct buffer message = { 0 };
	wire_uint(&message, TRACING_SERVICE_EVENT_READ_TRACING_BUFFERS_COMPLETED, true);
	if (!trace_config_builtins(&session->config)->disable_service_events)
		write_now(sink, TRACE_PACKET_SERVICE_EVENT, span_of(&message), clock_boot_ns());

	if (is_due(session, &session->notes.stats_ms) || is_final) {
		message.size = 0;
		query_write_stats(session, &message);
		write_now(sink, TRACE_PACKET_TRACE_STATS, span_of(&message), 0);
	}
}
