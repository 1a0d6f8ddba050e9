#include "reader/parts.h"

#include "base/cleanup.h"
#include "wire/reader.h"
#include "wire/sequence_stamp.h"
#include "wire/writer.h"

enum {
	MAX_SEQUENCES = 1 << 20,
	MAX_THREAD_TRACKS = 1 << 20,
	MAX_HELD_BYTES = 8 << 20,
	MAX_PARTS = 1 << 20,
};

void parts_deinit(struct parts *parts)
{
	free(parts->boots);
	buffer_deinit(&parts->uuid);
	buffer_deinit(&parts->held);
	map_deinit(&parts->sequences);
	map_deinit(&parts->machines);
	buffer_deinit(&parts->stripped);
	buffer_deinit(&parts->stamped);
}

static uint32_t part_number(const struct parts *parts)
{
	return parts->first_number + (uint32_t)parts->begun - 1;
}

static void prescan(struct parts *parts, struct span packet)
{
	struct packet_consumer *consumer = &parts->conversion->consumer;
	if (!consumer->prescan)
		return;
	uint64_t time = consumer->prescan(consumer->sink, packet);
	parts->earliest = MIN(parts->earliest, time);
}

// The id that a sequence of the current part gets among all inputs. The first part keeps its ids.
static uint64_t sequence_of(struct parts *parts, uint64_t old)
{
	struct conversion *c = parts->conversion;
	if (part_number(parts) == 1 || old == SERVICE_SEQUENCE_ID) {
		c->sequence_count = (uint32_t)MAX(c->sequence_count, MIN(old, INT32_MAX));
		return old;
	}
	uint64_t id = map_get(&parts->sequences, old);
	if (!id && parts->sequences.count < MAX_SEQUENCES) {
		id = SERVICE_SEQUENCE_ID + ++c->sequence_count;
		map_set(&parts->sequences, old, id);
	}
	return id;
}

// Remembers the uuid of a thread's track. A later input of another kind must use the same one, or
// Perfetto would show the thread twice.
static void note_thread_track(struct conversion *c, uint32_t machine_id, struct span packet)
{
	struct span track = wire_get_bytes(packet, TRACE_PACKET_TRACK_DESCRIPTOR);
	uint64_t uuid = wire_get_uint(track, TRACK_DESCRIPTOR_UUID);
	uint64_t tid = wire_get_uint(wire_get_bytes(track, TRACK_DESCRIPTOR_THREAD),
				     THREAD_DESCRIPTOR_TID);
	if (uuid && tid && c->thread_tracks.count < MAX_THREAD_TRACKS)
		map_set(&c->thread_tracks, thread_track_key(machine_id, (uint32_t)tid), uuid);
}

// The id that a machine of the current part gets among all inputs. A relayed machine's id holds
// only within one boot of its host, so it changes by the same bits as the host's. That also gives
// the same ids when a merged trace is merged again.
static uint32_t machine_of(const struct parts *parts, uint32_t old)
{
	uint64_t mapped = map_get(&parts->machines, old);
	if (mapped)
		return (uint32_t)(mapped - 1);
	uint32_t host = (uint32_t)(map_get(&parts->machines, parts->own_machine_id) - 1);
	return old ^ parts->own_machine_id ^ host;
}

static NO_INLINE void pass_among_others(struct parts *parts, struct span packet,
					struct packet_outline outline)
{
	struct conversion *c = parts->conversion;
	uint64_t sequence = sequence_of(parts, outline.sequence);
	uint32_t machine_id = machine_of(parts, outline.machine_id);
	if (parts->is_second_pass && outline.has_track)
		note_thread_track(c, machine_id, packet);
	bool is_last = c->is_last_input && parts->begun == parts->count;
	if (parts->is_second_pass && outline.sequence != SERVICE_SEQUENCE_ID &&
	    repeats_strip(&c->repeats, packet, machine_id, part_number(parts), sequence, is_last,
			  &parts->stripped))
		packet = span_of(&parts->stripped);

	struct sequence_stamp stamps[2];
	struct span pieces[3] = { packet };
	size_t count = 1;
	if (sequence != outline.sequence)
		pieces[count++] = sequence_stamp_encode(&stamps[0], sequence);
	if (machine_id != outline.machine_id)
		pieces[count++] = machine_stamp_encode(&stamps[1], machine_id);
	if (parts->is_second_pass) {
		conversion_write(c, pieces, count);
		return;
	}
	parts->stamped.size = 0;
	buffer_append_spans(&parts->stamped, pieces, count);
	prescan(parts, span_of(&parts->stamped));
}

static ALWAYS_INLINE void pass_on(struct parts *parts, struct span packet,
				  struct packet_outline outline)
{
	struct conversion *c = parts->conversion;
	c->copied_packets += parts->is_second_pass;
	if (UNLIKELY(c->has_several_parts)) {
		pass_among_others(parts, packet, outline);
	} else if (parts->is_second_pass) {
		conversion_write(c, &packet, 1);
	} else {
		sequence_of(parts, outline.sequence);
		prescan(parts, packet);
	}
}

static void set_text(char *member, size_t size, struct span message, uint32_t number)
{
	AUTO_FREE char *text = wire_get_string(message, number);
	if (*text)
		boot_set_text(member, size, text);
}

static void learn_clocks(struct boot *boot, struct span snapshot)
{
	uint64_t times[BUILTIN_CLOCK_BOOTTIME + 1] = { 0 };
	FOR_EACH_NUMBERED(clock, snapshot, CLOCK_SNAPSHOT_CLOCKS) {
		uint64_t id = wire_get_uint(clock->bytes, CLOCK_SNAPSHOT_CLOCK_CLOCK_ID);
		if (id < ARRAY_SIZE(times))
			times[id] = wire_get_uint(clock->bytes, CLOCK_SNAPSHOT_CLOCK_TIMESTAMP);
	}
	uint64_t since_boot = times[BUILTIN_CLOCK_BOOTTIME], awake = times[BUILTIN_CLOCK_MONOTONIC];
	if (since_boot && times[BUILTIN_CLOCK_REALTIME])
		boot_add_date(boot, (int64_t)(times[BUILTIN_CLOCK_REALTIME] - since_boot));
	if (awake && since_boot > awake)
		boot->suspended = since_boot - awake;
	if (since_boot)
		boot->clock = CLOCK_KIND_SINCE_BOOT;
}

static void learn_boot(struct boot *boot, struct span packets, uint32_t machine_id)
{
	FOR_EACH_FIELD(packet, packets) {
		if (wire_get_uint(packet->bytes, TRACE_PACKET_MACHINE_ID) != machine_id)
			continue;
		struct span system = wire_get_bytes(packet->bytes, TRACE_PACKET_SYSTEM_INFO);
		struct span names = wire_get_bytes(system, SYSTEM_INFO_UTSNAME);
		set_text(boot->id, sizeof(boot->id), system, SYSTEM_INFO_BOOT_ID);
		set_text(boot->release, sizeof(boot->release), names, UTSNAME_RELEASE);
		set_text(boot->machine, sizeof(boot->machine), names, UTSNAME_MACHINE);
		learn_clocks(boot, wire_get_bytes(packet->bytes, TRACE_PACKET_CLOCK_SNAPSHOT));
	}
}

// The first pass finds the part's boot from the held packets, and the second reuses that result.
static void begin_part(struct parts *parts)
{
	struct conversion *c = parts->conversion;
	if (!parts->is_second_pass) {
		struct boot boot = { 0 };
		learn_boot(&boot, span_of(&parts->held), parts->own_machine_id);
		const struct boot *found = conversion_find_boot(c, &boot, parts->path, parts->err);
		if (!found) {
			parts->error = -EINVAL;
			return;
		}
		*APPEND(parts->boots, parts->count) = (size_t)(found - c->boots.items);
		if (parts->count == 1)
			parts->first_number = c->part_count + 1;
		c->has_several_parts |= ++c->part_count > 1;
	}
	if (parts->begun == parts->count) // the file has changed between the passes
		return;
	uint32_t machine_id = c->boots.items[parts->boots[parts->begun++]].machine_id;
	map_set(&parts->machines, parts->own_machine_id, machine_id + UINT64_C(1));
	map_clear(&parts->sequences);

	AUTO(buffer_deinit) struct buffer packet = { 0 };
	write_part(&packet, part_number(parts), machine_id, parts->path, false);
	if (parts->is_second_pass)
		conversion_announce(c, span_of(&packet));
	else
		prescan(parts, span_of(&packet));
}

// True if the held packets have another uuid than the current part.
static bool take_new_uuid(struct parts *parts)
{
	bool is_new = false;
	FOR_EACH_FIELD(packet, span_of(&parts->held)) {
		struct span uuid = wire_get_bytes(packet->bytes, TRACE_PACKET_TRACE_UUID);
		if (!uuid.size || span_equal(uuid, span_of(&parts->uuid)))
			continue;
		is_new = true;
		parts->uuid.size = 0;
		buffer_append(&parts->uuid, uuid.data, uuid.size);
		parts->own_machine_id =
			(uint32_t)wire_get_uint(packet->bytes, TRACE_PACKET_MACHINE_ID);
	}
	return is_new && parts->begun < MAX_PARTS;
}

static NO_INLINE void release_held(struct parts *parts)
{
	struct conversion *c = parts->conversion;
	if (take_new_uuid(parts) || !parts->begun)
		begin_part(parts);
	else if (!parts->is_second_pass) // the date may have been set meanwhile
		learn_boot(&c->boots.items[parts->boots[parts->begun - 1]], span_of(&parts->held),
			   parts->own_machine_id);
	if (parts->error)
		parts->held.size = 0;
	FOR_EACH_FIELD(packet, span_of(&parts->held)) {
		struct packet_outline outline = { 0 };
		FOR_EACH_FIELD(field, packet->bytes)
			packet_outline_add(&outline, field->number, field->value);
		pass_on(parts, packet->bytes, outline);
	}
	parts->held.size = 0;
}

void parts_add(struct parts *parts, struct span packet, struct packet_outline outline)
{
	// A trace that `convert` made from another kind of input describes its system on a sequence
	// of its own.
	bool is_held = outline.describes_trace &&
		       (outline.sequence <= SERVICE_SEQUENCE_ID || !parts->begun);
	if (UNLIKELY(is_held && parts->held.size < MAX_HELD_BYTES)) {
		wire_span(&parts->held, TRACE_PACKET, packet);
		return;
	}
	if (UNLIKELY(parts->held.size || !parts->begun))
		release_held(parts);
	if (LIKELY(!parts->error))
		pass_on(parts, packet, outline);
}

void parts_end_pass(struct parts *parts)
{
	if (parts->held.size && !parts->error)
		release_held(parts);
	parts->is_second_pass = true;
	parts->begun = parts->uuid.size = parts->own_machine_id = 0;
	map_clear(&parts->machines);
}
