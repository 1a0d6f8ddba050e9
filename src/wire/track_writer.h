// Writes Perfetto's track events, and describes the tracks that they are on.
//
// Nothing is interned, and each batch describes its tracks anew, so that a ring buffer or a rotated
// file that keeps only some batches has all that they need.
#pragma once

#include "base/ftrace_metadata.h"
#include "base/map.h"
#include "trace_numbers.h"
#include "wire/sink.h"
#include "wire/varint.h"

// What follows the low 28 bits of an event's time, up to its own fields. Most have the last one's.
struct track_opening {
	uint64_t time_high, uuid;
	size_t event_at, size;
	uint8_t bytes[32];
};

// Set the first two and zero the rest.
struct tracks {
	struct packet_sink *sink;
	bool has_foreign_pids;		// so /proc must not be asked
	struct ftrace_metadata threads; // of this batch
	uint64_t written, dropped;

	struct buffer packet;
	struct map described; // in this batch
	struct map processes; // by thread
	uint64_t last_thread, last_uuid;
	struct track_opening opening;
	uint8_t *start, *event; // of the open packet, and of its TrackEvent
	bool is_in_window;
};

void tracks_deinit(struct tracks *tracks);
void tracks_begin_batch(struct tracks *tracks);

// Perfetto has to be told a thread's process. What is not set here is looked up in /proc.
void tracks_set_process(struct tracks *tracks, uint32_t tid, uint32_t pid);
uint32_t tracks_process_of(struct tracks *tracks, uint32_t tid);

// Each gives a track's uuid. Every CPU's idle task is thread 0, so each gets a track of its own.
uint64_t tracks_of_other_thread(struct tracks *tracks, uint32_t tid, uint32_t cpu);
static ALWAYS_INLINE uint64_t tracks_of_thread(struct tracks *tracks, uint32_t tid, uint32_t cpu)
{
	return LIKELY(tracks->last_uuid && tracks->last_thread == tid)
		       ? tracks->last_uuid
		       : tracks_of_other_thread(tracks, tid, cpu);
}

// For a caller that keeps its own account of threads.
void tracks_describe_thread(struct tracks *tracks, uint64_t uuid, uint32_t pid, uint32_t tid,
			    const char *name); // which may be NULL
// `parent` may be 0. Tracks of one name are told apart by the key.
uint64_t tracks_named(struct tracks *tracks, uint64_t parent, const char *name, uint64_t key,
		      bool is_counter);

void tracks_change_opening(struct tracks *tracks, uint64_t time, uint64_t uuid);

// Starts an event of a TRACK_EVENT_TYPE_*. Returns where up to `room` bytes of its other fields go.
static inline uint8_t *tracks_open(struct tracks *tracks, uint64_t time, uint64_t uuid, int type,
				   size_t room)
{
	room += 64; // for the framing
	uint8_t *out = window_lend(&tracks->sink->window, room);
	tracks->is_in_window = out;
	tracks->start = out = LIKELY(out) ? out : buffer_reserve(&tracks->packet, room);
	const struct track_opening *opening = &tracks->opening;
	if (UNLIKELY(!opening->size || uuid != opening->uuid || time >> 28 != opening->time_high))
		tracks_change_opening(tracks, time, uuid);
	store_le64(out, varint_spread28(time, 8) | UINT64_C(0x80808080) << 8 |
				WIRE_TAG(TRACE_PACKET_TIMESTAMP, WIRE_VARINT));
	memcpy(out += 5, opening->bytes, sizeof(opening->bytes));
	tracks->event = out + opening->event_at;
	tracks->event[1] = (uint8_t)type;
	return out + opening->size;
}

static inline void tracks_close(struct tracks *tracks, uint8_t *end)
{
	size_t size = (size_t)(varint_close(tracks->event, end) - tracks->start);
	if (LIKELY(tracks->is_in_window)) {
		window_add(&tracks->sink->window, size);
	} else if (!sink_write(tracks->sink, (struct span){ tracks->start, size })) {
		tracks->dropped++;
		tracks->last_uuid = 0; // its description may be lost too
		return;
	}
	tracks->written++;
}

// Both at once, with fields that are ready. `name` may be NULL.
void tracks_write(struct tracks *tracks, uint64_t time, uint64_t uuid, int type, const char *name,
		  struct span fields);

// Append an argument to such fields. `kind` is a DEBUG_ANNOTATION_*_VALUE.
void annotate_number(struct buffer *fields, const char *name, uint32_t kind, uint64_t value);
void annotate_text(struct buffer *fields, const char *name, const char *text); // unless it is NULL
