#include "convert/ctf/mapper_state.h"

#include "base/alloc.h"
#include "base/hash.h"
#include "reader/threads.h"
#include "trace_numbers.h"
#include "wire/varint.h"
#include "wire/writer.h"

enum {
	TRACK_SEED = 0x637466 // "ctf"
};

struct track_owner *mapper_new_thread(struct mapper *m, uint64_t tid)
{
	if (!tid || tid > INT32_MAX || m->thread_count == THREADS_MAX)
		return NULL;
	struct track_owner *thread = xcalloc(1, sizeof(*thread));
	thread->tid = (uint32_t)tid;
	// The count gives a reused tid a new track. 56 bits make a varint of 8 bytes, and the low
	// bit keeps the uuid from being 0.
	thread->track =
		hash_mix(hash_mix(TRACK_SEED + m->sequence.machine_id, tid), m->thread_count) >> 8 |
		1;
	uint64_t earlier = map_get(&m->conversion->thread_tracks,
				   thread_track_key(m->sequence.machine_id, thread->tid));
	if (earlier && !map_get(&m->threads_by_tid, tid))
		thread->track = earlier;
	map_set(&m->threads_by_tid, tid, (uintptr_t)thread);
	*APPEND(m->threads, m->thread_count) = thread;
	return thread;
}

struct track_owner *mapper_process_of(struct mapper *m, const struct ctf_event *e)
{
	struct track_owner *leader = mapper_thread(m, e->owner->pid);
	return leader ? leader : e->owner;
}

void mapper_describe_thread(struct mapper *m, struct track_owner *thread, uint32_t pid)
{
	tracks_describe_thread(&m->tracks, thread->track, pid, thread->tid, thread->name);
	thread->is_described = true;
}

void mapper_add_arguments(struct mapper *m, const struct ctf_event *e)
{
	arguments_add_members(&m->interner, &m->fields, e->payload);
	arguments_add_group(&m->interner, &m->fields, "specific_context",
			    bt.event_borrow_specific_context_field_const(e->event));
	arguments_add_group(&m->interner, &m->fields, "common_context", e->context);
	buffer_append(&m->fields, e->stream->packet_arguments.data,
		      e->stream->packet_arguments.size);
}

// This is the hot path, so the packet is put together from three pieces without a copy: the
// TracePacket's fields, the TrackEvent's first fields, and m->fields. `lost` is NULL unless the
// event marks a loss.
static void write_packet(struct mapper *m, const struct ctf_event *e, uint64_t track, int type,
			 uint64_t name_id, const uint64_t *lost)
{
	uint8_t outer[8 * (3 + VARINT_MAX_SIZE)], inner[4 * (1 + VARINT_MAX_SIZE)];
	uint8_t *inner_end = varint_put_field(inner, TRACK_EVENT_TYPE, (uint64_t)type);
	inner_end = varint_put_field(inner_end, TRACK_EVENT_TRACK_UUID, track);
	if (name_id)
		inner_end = varint_put_field(inner_end, TRACK_EVENT_NAME_IID, name_id);
	struct span start = { inner, (size_t)(inner_end - inner) };

	uint8_t *end = varint_put_field(outer, TRACE_PACKET_TIMESTAMP, e->time);
	end = varint_put_field(end, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, m->sequence.id);
	if (m->sequence.machine_id)
		end = varint_put_field(end, TRACE_PACKET_MACHINE_ID, m->sequence.machine_id);
	if (e->stream->cpu != NO_CPU)
		end = varint_put_field(end, TRACE_PACKET_CPU, e->stream->cpu);
	if (lost)
		end = varint_put_field(end, TRACE_PACKET_LOST_EVENT_COUNT, *lost);
	*end = WIRE_TAG(TRACE_PACKET_TRACK_EVENT, WIRE_DELIMITED);
	end = varint_put(end + 1, start.size + m->fields.size);
	conversion_write(
		m->conversion,
		(struct span[]){ { outer, (size_t)(end - outer) }, start, span_of(&m->fields) }, 3);
	m->fields.size = 0;
}

void mapper_write(struct mapper *m, const struct ctf_event *e, uint64_t track, int type,
		  uint64_t name_id)
{
	write_packet(m, e, track, type, name_id, NULL);
}

void mapper_write_loss(struct mapper *m, struct ctf_stream *stream, uint64_t time, uint64_t events,
		       uint64_t packets)
{
	if (events)
		annotate_number(&m->fields, "events", DEBUG_ANNOTATION_UINT_VALUE, events);
	if (packets)
		annotate_number(&m->fields, "packets", DEBUG_ANNOTATION_UINT_VALUE, packets);
	write_packet(m, &(struct ctf_event){ .stream = stream, .time = time }, stream->owner.track,
		     TRACK_EVENT_TYPE_INSTANT,
		     intern_text(&m->interner, INTERNED_DATA_EVENT_NAMES, "Events lost"), &events);
}
