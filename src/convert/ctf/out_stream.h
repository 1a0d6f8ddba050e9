// Writes one stream file of our CTF, a whole packet at a time. After a failure nothing more is
// written, and `error` says why.
#pragma once

#include "convert/ctf/encoding.h"

enum {
	CTF_PACKET_BYTES = 256 << 10
};

struct out_stream {
	int folder_fd; // borrowed
	uint32_t cpu;  // or NO_CPU
	unsigned stream_class;
	struct buffer packet;	  // the one being filled; its header is written last
	uint64_t begin, end;	  // the packet's times
	uint64_t discarded;	  // events, since the stream began
	uint64_t size;		  // of the file
	uint64_t uncounted_gaps;  // losses of unknown size; each counts as one event for now
	uint64_t first_uncounted; // the offset of the packet that reports the first of them
	int error;		  // the first negative errno
};

void out_stream_init(struct out_stream *stream, int folder_fd, uint32_t cpu, uint64_t time);
void out_stream_deinit(struct out_stream *stream);

// Writes the current packet, even if it has no events, and begins the next.
void out_stream_flush(struct out_stream *stream);

// Begins an event, and returns where up to `room` bytes of its fields go. The time must not be
// before stream->end. out_stream_end_event takes the end of the fields.
static inline uint8_t *out_stream_begin_event(struct out_stream *stream, uint16_t id, uint64_t time,
					      uint32_t tid, size_t room)
{
	struct buffer *packet = &stream->packet;
	if (UNLIKELY(packet->size >= CTF_PACKET_BYTES))
		out_stream_flush(stream);
	room += CTF_EVENT_HEADER_SIZE + sizeof(uint64_t);
	uint8_t *out = packet->data + packet->size;
	if (UNLIKELY(packet->capacity - packet->size < room))
		out = buffer_reserve(packet, room);
	stream->end = time;
	store_le16(out, id);
	store_le64(out + CTF_EVENT_AT_TIME, time);
	store_le32(out + CTF_EVENT_AT_TID, tid);
	return out + CTF_EVENT_HEADER_SIZE;
}

static inline void out_stream_end_event(struct out_stream *stream, const uint8_t *end)
{
	stream->packet.size = (size_t)(end - stream->packet.data);
}

// Records that events were lost before that time. The count is 0 if it is not known.
void out_stream_add_loss(struct out_stream *stream, uint64_t time, uint64_t count);

// Writes the last packet and syncs the file. `lost` is the kernel's own count of the CPU's lost
// events, to which the stream's count is raised. Returns stream->error.
int out_stream_finish(struct out_stream *stream, uint64_t lost);
