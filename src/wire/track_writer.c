#include "wire/track_writer.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/hash.h"
#include "trace_numbers.h"
#include "wire/writer.h"

void tracks_deinit(struct tracks *tracks)
{
	buffer_deinit(&tracks->packet);
	map_deinit(&tracks->described);
	task_uuids_deinit(&tracks->tasks);
	ftrace_metadata_deinit(&tracks->threads);
}

void tracks_begin_batch(struct tracks *tracks)
{
	map_clear(&tracks->described);
	ftrace_metadata_clear(&tracks->threads);
	tracks->last_uuid = 0;
}

void tracks_set_process(struct tracks *tracks, uint32_t tid, uint32_t pid)
{
	task_uuids_set_process(&tracks->tasks, tid, pid);
	tracks->last_uuid = 0;
}

// Mixes a value into a uuid. The result is never 0. It has 56 bits, which take 8 bytes as a varint,
// and are still unlikely to collide with another producer's uuid.
static uint64_t hash_uuid(uint64_t hash, uint64_t value)
{
	return hash_mix(hash, value) * UINT64_C(0xbf58476d1ce4e5b9) >> 8 | 1;
}

static size_t begin_description(struct tracks *tracks, uint64_t uuid)
{
	// The flag on a batch's first packet tells a recorder that the batch needs no earlier one.
	if (!tracks->described.count)
		wire_uint(&tracks->packet, TRACE_PACKET_SEQUENCE_FLAGS,
			  TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED);
	size_t begun = wire_begin(&tracks->packet, TRACE_PACKET_TRACK_DESCRIPTOR);
	wire_uint(&tracks->packet, TRACK_DESCRIPTOR_UUID, uuid);
	return begun;
}

static void end_description(struct tracks *tracks, uint64_t uuid, size_t begun)
{
	wire_end(&tracks->packet, begun);
	if (sink_send(tracks->sink, &tracks->packet))
		map_set(&tracks->described, uuid, true);
}

uint64_t tracks_named(struct tracks *tracks, uint64_t parent, const char *name, uint64_t key,
		      bool is_counter)
{
	uint64_t uuid = hash_uuid(hash_uuid(parent, is_counter), key);
	for (const char *at = name; *at; at++)
		uuid = hash_uuid(uuid, (uint8_t)*at);
	if (map_get(&tracks->described, uuid))
		return uuid;
	size_t begun = begin_description(tracks, uuid);
	wire_string(&tracks->packet, TRACK_DESCRIPTOR_NAME, name);
	if (parent)
		wire_uint(&tracks->packet, TRACK_DESCRIPTOR_PARENT_UUID, parent);
	if (is_counter)
		wire_span(&tracks->packet, TRACK_DESCRIPTOR_COUNTER, NO_BYTES);
	end_description(tracks, uuid, begun);
	return uuid;
}

void tracks_describe_thread(struct tracks *tracks, uint64_t uuid, uint32_t pid, uint32_t tid,
			    const char *name)
{
	size_t begun = begin_description(tracks, uuid),
	       thread = wire_begin(&tracks->packet, TRACK_DESCRIPTOR_THREAD);
	wire_uint(&tracks->packet, THREAD_DESCRIPTOR_PID, pid);
	wire_uint(&tracks->packet, THREAD_DESCRIPTOR_TID, tid);
	if (name)
		wire_string(&tracks->packet, THREAD_DESCRIPTOR_THREAD_NAME, name);
	wire_end(&tracks->packet, thread);
	end_description(tracks, uuid, begun);
}

uint64_t tracks_look_up_thread(struct tracks *tracks, uint32_t tid, uint32_t cpu)
{
	if (!tid) {
		AUTO_FREE char *name = xasprintf("swapper/%" PRIu32, cpu);
		return tracks_named(tracks, 0, name, 0, false);
	}
	uint32_t pid = task_uuids_process_of(&tracks->tasks, tid);
	uint64_t uuid = task_uuids_of(&tracks->tasks, pid, tid);
	if (!map_get(&tracks->described, uuid)) {
		tracks_describe_thread(tracks, uuid, pid, tid, NULL);
		ftrace_metadata_add_task(&tracks->threads, tid);
	}
	tracks->last_thread = tid;
	return tracks->last_uuid = uuid;
}

uint64_t tracks_of_process(struct tracks *tracks, uint32_t tid)
{
	uint32_t pid = task_uuids_process_of(&tracks->tasks, tid);
	uint64_t uuid = task_uuids_of(&tracks->tasks, pid, 0);
	if (map_get(&tracks->described, uuid))
		return uuid;
	size_t begun = begin_description(tracks, uuid),
	       process = wire_begin(&tracks->packet, TRACK_DESCRIPTOR_PROCESS);
	wire_uint(&tracks->packet, PROCESS_DESCRIPTOR_PID, pid);
	wire_end(&tracks->packet, process);
	end_description(tracks, uuid, begun);
	ftrace_metadata_add_task(&tracks->threads, tid);
	return uuid;
}

void tracks_encode_prefix(struct tracks *tracks, uint64_t time, uint64_t uuid)
{
	struct track_event_prefix *prefix = &tracks->prefix;
	prefix->time_high = time >> 28;
	prefix->uuid = uuid;
	uint8_t *out = varint_put(prefix->bytes, prefix->time_high);
	*out = WIRE_TAG(TRACE_PACKET_TRACK_EVENT, WIRE_DELIMITED);
	out += 2; // tracks_close fills in the size
	prefix->event_at = (size_t)(out - prefix->bytes);
	out[0] = WIRE_TAG(TRACK_EVENT_TYPE, WIRE_VARINT); // tracks_open fills in out[1]
	out[2] = WIRE_TAG(TRACK_EVENT_TRACK_UUID, WIRE_VARINT);
	prefix->size = (size_t)(varint_put(out + 3, uuid) - prefix->bytes);
}

void tracks_write(struct tracks *tracks, uint64_t time, uint64_t uuid, int type, const char *name,
		  struct span fields)
{
	size_t size = name ? strlen(name) : 0;
	uint8_t *out =
		tracks_open(tracks, time, uuid, type, 2 * VARINT_MAX_SIZE + size + fields.size);
	if (name) {
		out = varint_put(varint_put(out, WIRE_TAG(TRACK_EVENT_NAME, WIRE_DELIMITED)), size);
		out = mempcpy(out, name, size);
	}
	tracks_close(tracks, fields.size ? mempcpy(out, fields.data, fields.size) : out);
}

void tracks_write_counter(struct tracks *tracks, uint64_t time, uint64_t uuid, uint64_t value,
			  bool is_real)
{
	uint8_t *out =
		tracks_open(tracks, time, uuid, TRACK_EVENT_TYPE_COUNTER, 2 * VARINT_MAX_SIZE);
	if (is_real) {
		out = varint_put(out, WIRE_TAG(TRACK_EVENT_DOUBLE_COUNTER_VALUE, WIRE_FIXED64));
		store_le64(out, value);
		out += 8;
	} else {
		out = varint_put_field(out, TRACK_EVENT_COUNTER_VALUE, value);
	}
	tracks_close(tracks, out);
}

void annotate_number(struct buffer *fields, const char *name, uint32_t kind, uint64_t value)
{
	size_t begun = wire_begin(fields, TRACK_EVENT_DEBUG_ANNOTATIONS);
	wire_string(fields, DEBUG_ANNOTATION_NAME, name);
	wire_uint(fields, kind, value);
	wire_end(fields, begun);
}

void annotate_text(struct buffer *fields, const char *name, const char *text)
{
	if (!text)
		return;
	size_t begun = wire_begin(fields, TRACK_EVENT_DEBUG_ANNOTATIONS);
	wire_string(fields, DEBUG_ANNOTATION_NAME, name);
	wire_string(fields, DEBUG_ANNOTATION_STRING_VALUE, text);
	wire_end(fields, begun);
}
