// Writes Perfetto's track events, and describes the tracks that they are on.
//
// Nothing is interned, and each batch describes its tracks anew, so that a ring buffer or a rotated
// file that keeps only some batches has all that they need.
#pragma once

#include "base/ftrace_metadata.h"
#include "base/map.h"
#include "trace_numbers.h"
#include "wire/sink.h"
#include "wire/task_uuids.h"
#include "wire/varint.h"

// The start of an event's packet. All of it but the time's low 28 bits and the type is usually the
// same as in the previous event, so it is encoded once and copied.
//
//   TracePacket                                  TrackEvent
//   | tag | time: low 28 bits | rest | tag | size | tag | type | tag | track uuid | other fields
//   |<------ 5 bytes -------->|<-------------------- bytes, `size` ------------->|
//                             |<--- event_at ---->|
struct track_event_prefix {
	uint64_t time_high, uuid; // that `bytes` was encoded for
	size_t event_at, size;
	uint8_t bytes[32];
};

// Set `sink` and tasks.has_foreign_pids, and zero the rest. The sink is borrowed.
struct tracks {
	struct packet_sink *sink;
	struct task_uuids tasks;
	struct ftrace_metadata threads; // that tracks_of_thread has described in this batch
	uint64_t written, dropped;	// events

	struct buffer packet;
	struct map described;		 // the uuids of the tracks that this batch has described
	uint64_t last_thread, last_uuid; // caches tracks_of_thread; empty if last_uuid is 0
	struct track_event_prefix prefix;
	uint8_t *start, *event; // of the open packet, and of its TrackEvent
	bool is_in_window;	// the open packet is in the sink's memory, not in `packet`
};

void tracks_deinit(struct tracks *tracks);
// Makes each track be described again before its next event.
void tracks_begin_batch(struct tracks *tracks);

// Tells `tasks` of a thread's process, which the thread's track names.
void tracks_set_process(struct tracks *tracks, uint32_t tid, uint32_t pid);

// The slow path of tracks_of_thread.
uint64_t tracks_look_up_thread(struct tracks *tracks, uint32_t tid, uint32_t cpu);

// The uuid of a thread's track, which is described first if need be. Every CPU's idle task has the
// tid 0, so `cpu` tells those apart.
static ALWAYS_INLINE uint64_t tracks_of_thread(struct tracks *tracks, uint32_t tid, uint32_t cpu)
{
	if (LIKELY(tracks->last_uuid && tracks->last_thread == tid))
		return tracks->last_uuid;
	return tracks_look_up_thread(tracks, tid, cpu);
}

// The uuid of the track of a thread's process, which is described first if need be.
uint64_t tracks_of_process(struct tracks *tracks, uint32_t tid);

// Describes a thread's track, for a caller that chooses the uuids itself. `name` may be NULL.
void tracks_describe_thread(struct tracks *tracks, uint64_t uuid, uint32_t pid, uint32_t tid,
			    const char *name);
// The uuid of a track with that name, which is described first if need be. `parent` is a uuid, or
// 0. Tracks of the same parent and name are told apart by the key.
uint64_t tracks_named(struct tracks *tracks, uint64_t parent, const char *name, uint64_t key,
		      bool is_counter);

// The slow path of tracks_open.
void tracks_encode_prefix(struct tracks *tracks, uint64_t time, uint64_t uuid);

// Starts an event whose type is a TRACK_EVENT_TYPE_*. Returns where up to `room` bytes of its other
// fields go. The next call on these tracks must be tracks_close.
static inline uint8_t *tracks_open(struct tracks *tracks, uint64_t time, uint64_t uuid, int type,
				   size_t room)
{
	room += 64; // for the framing
	uint8_t *out = window_reserve(&tracks->sink->window, room);
	tracks->is_in_window = out;
	if (UNLIKELY(!out))
		out = buffer_reserve(&tracks->packet, room);
	tracks->start = out;
	const struct track_event_prefix *prefix = &tracks->prefix;
	if (UNLIKELY(!prefix->size || uuid != prefix->uuid || time >> 28 != prefix->time_high))
		tracks_encode_prefix(tracks, time, uuid);
	// One store writes the tag and the first four bytes of the time, with continuation bits.
	store_le64(out, varint_spread28(time, 8) | UINT64_C(0x80808080) << 8 |
				WIRE_TAG(TRACE_PACKET_TIMESTAMP, WIRE_VARINT));
	out += 5;
	memcpy(out, prefix->bytes, sizeof(prefix->bytes));
	tracks->event = out + prefix->event_at;
	tracks->event[1] = (uint8_t)type;
	return out + prefix->size;
}

// Sends the open event, whose fields end at `end`. If the sink loses it, it counts as dropped.
static inline void tracks_close(struct tracks *tracks, uint8_t *end)
{
	size_t size = (size_t)(varint_close(tracks->event, end) - tracks->start);
	if (LIKELY(tracks->is_in_window)) {
		window_commit(&tracks->sink->window, size);
	} else if (!sink_write(tracks->sink, (struct span){ tracks->start, size })) {
		tracks->dropped++;
		tracks->last_uuid = 0; // the track's description may have been lost too
		return;
	}
	tracks->written++;
}

// Writes a whole event, with fields that are already encoded. `name` may be NULL.
void tracks_write(struct tracks *tracks, uint64_t time, uint64_t uuid, int type, const char *name,
		  struct span fields);
// With `is_real`, `value` has the bits of a double.
void tracks_write_counter(struct tracks *tracks, uint64_t time, uint64_t uuid, uint64_t value,
			  bool is_real);

// Each appends a debug annotation to such fields. `kind` is a DEBUG_ANNOTATION_*_VALUE.
void annotate_number(struct buffer *fields, const char *name, uint32_t kind, uint64_t value);
// Does nothing if `text` is NULL.
void annotate_text(struct buffer *fields, const char *name, const char *text);
