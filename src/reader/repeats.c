#include "reader/repeats.h"

#include "account/packet_contents.h"
#include "base/hash.h"
#include "reader/event.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

void repeats_deinit(struct repeats *repeats)
{
	map_deinit(&repeats->parts);
	map_deinit(&repeats->chains);
}

// A message that is not among these is the packet's contents.
static bool is_state(uint32_t number)
{
	switch (number) {
	case TRACE_PACKET_INTERNED_DATA:
	case TRACE_PACKET_TRACE_PACKET_DEFAULTS:
	case TRACE_PACKET_TRACK_DESCRIPTOR:
	case TRACE_PACKET_CLOCK_SNAPSHOT:
	case TRACE_PACKET_FTRACE_STATS:
	case TRACE_PACKET_CHECKPOINT:
	case TRACE_PACKET_SYSTEM_INFO:
	case TRACE_PACKET_INSTANCE_NAME:
		return true;
	default:
		return false;
	}
}

static bool is_contents(const struct wire_field *field)
{
	return field->type == WIRE_DELIMITED && !is_state(field->number);
}

// With times that count from the packet before, equal packets are common. Such a packet's hash
// therefore continues that of the one before, back to a clock snapshot.
static uint64_t hash_packet(struct repeats *repeats, struct span packet, uint64_t boot,
			    uint64_t sequence, bool *has_contents)
{
	uint64_t hash = boot, chain = map_get(&repeats->chains, sequence);
	bool is_anchor = false;
	FOR_EACH_FIELD(field, packet) {
		*has_contents |= is_contents(field);
		is_anchor |= field->number == TRACE_PACKET_CLOCK_SNAPSHOT;
		if (field->number == TRACE_PACKET_TIMESTAMP || field->type == WIRE_DELIMITED)
			hash = hash_bytes(hash, field->whole);
		if (field->number == TRACE_PACKET_TRACE_PACKET_DEFAULTS && !chain)
			chain = wire_get_uint(field->bytes,
					      TRACE_PACKET_DEFAULTS_TIMESTAMP_CLOCK_ID) >=
				FIRST_SEQUENCE_CLOCK;
		if (field->number == TRACE_PACKET_TIMESTAMP_CLOCK_ID && !chain)
			chain = field->value >= FIRST_SEQUENCE_CLOCK;
	}
	if (!chain && !is_anchor)
		return hash;
	hash = is_anchor ? hash : hash_mix(hash, chain);
	if (repeats->chains.count < REPEATS_MAX_PACKETS)
		map_set(&repeats->chains, sequence, hash | 1);
	return hash;
}

bool repeats_strip(struct repeats *repeats, struct span packet, uint64_t boot, uint32_t part,
		   uint64_t sequence, bool is_last_part, struct buffer *out)
{
	bool has_contents = false;
	uint64_t hash = hash_packet(repeats, packet, boot, sequence, &has_contents);
	if (!has_contents)
		return false;
	uint64_t first_part = map_get(&repeats->parts, hash);
	if (!first_part && !is_last_part) {
		repeats->is_full = repeats->parts.count == REPEATS_MAX_PACKETS;
		if (!repeats->is_full)
			map_set(&repeats->parts, hash, part);
	}
	if (!first_part || first_part == part)
		return false;

	struct packet_contents contents = packet_contents_of(packet);
	uint64_t events = contents.kernel_events + contents.track_events;
	repeats->has_found |= events > 0;
	out->size = 0;
	FOR_EACH_FIELD(field, packet)
		if (!is_contents(field) && field->number != TRACE_PACKET_LOST_EVENT_COUNT)
			buffer_append(out, field->whole.data, field->whole.size);
	wire_uint(out, TRACE_PACKET_REPEATED_EVENT_COUNT, events);
	return true;
}
