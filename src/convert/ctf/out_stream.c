#include "convert/ctf/out_stream.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "convert/ctf/folder.h"
#include "output/output.h"

void out_stream_init(struct out_stream *stream, int folder_fd, uint32_t cpu, uint64_t time)
{
	*stream = (struct out_stream){ .folder_fd = folder_fd,
				       .cpu = cpu,
				       .stream_class =
					       cpu == NO_CPU ? CTF_OTHER_STREAM : CTF_CPU_STREAM,
				       .begin = time,
				       .end = time };
	buffer_reserve(&stream->packet, ctf_packet_header_size(CTF_CPU_STREAM));
	stream->packet.size = ctf_packet_header_size(stream->stream_class);
}

void out_stream_deinit(struct out_stream *stream)
{
	buffer_deinit(&stream->packet);
}

// The first packet creates the file. The file is not kept open, since there may be more CPUs than a
// process has descriptors.
static int open_file(struct out_stream *stream, int flags)
{
	if (stream->error)
		return -1;
	AUTO_FREE char *name = stream->cpu == NO_CPU
				       ? xstrdup(CTF_OTHER_FILE)
				       : xasprintf(CTF_CPU_FILE "%" PRIu32, stream->cpu);
	int fd = stream->size ? openat(stream->folder_fd, name, flags | O_NOFOLLOW | O_CLOEXEC)
			      : output_create_private(stream->folder_fd, name);
	if (fd < 0)
		stream->error = -errno;
	return fd;
}

void out_stream_flush(struct out_stream *stream)
{
	uint8_t *header = stream->packet.data;
	store_le32(header + CTF_AT_MAGIC, CTF_MAGIC);
	store_le32(header + CTF_AT_STREAM, stream->stream_class);
	store_le64(header + CTF_AT_BEGIN, stream->begin);
	store_le64(header + CTF_AT_END, stream->end);
	store_le64(header + CTF_AT_CONTENT_BITS, UINT64_C(8) * stream->packet.size);
	store_le64(header + CTF_AT_PACKET_BITS, UINT64_C(8) * stream->packet.size);
	store_le64(header + CTF_AT_DISCARDED, stream->discarded);
	if (stream->stream_class == CTF_CPU_STREAM)
		store_le32(header + CTF_AT_CPU, stream->cpu);
	AUTO_CLOSE int fd = open_file(stream, O_WRONLY | O_APPEND);
	if (fd >= 0)
		stream->error = fd_write_all(fd, header, stream->packet.size);
	stream->size += stream->packet.size;
	stream->packet.size = ctf_packet_header_size(stream->stream_class);
	stream->begin = stream->end;
}

// A reader places a loss between the end times of two packets, and takes its size from the
// difference of their counts. So a loss gets an empty packet of its own, and always has a packet
// before it.
void out_stream_add_loss(struct out_stream *stream, uint64_t time, uint64_t count)
{
	out_stream_flush(stream);
	if (!count) {
		if (!stream->uncounted_gaps)
			stream->first_uncounted = stream->size;
		stream->uncounted_gaps++;
	}
	stream->discarded += MAX(count, 1);
	stream->end = time;
	out_stream_flush(stream);
}

// Assigns `extra` lost events to the first gap of unknown size. The counts are cumulative, so that
// packet and all later ones are rewritten.
static void raise_counts(struct out_stream *stream, int fd, uint64_t extra)
{
	uint8_t header[CTF_AT_CPU];
	for (uint64_t at = stream->first_uncounted; at < stream->size && !stream->error;) {
		errno = EIO; // a short read or write sets none
		if (pread(fd, header, sizeof(header), (off_t)at) != sizeof(header)) {
			stream->error = -errno;
			return;
		}
		store_le64(header + CTF_AT_DISCARDED,
			   load_u64(header + CTF_AT_DISCARDED, false) + extra);
		if (pwrite(fd, header, sizeof(header), (off_t)at) != sizeof(header))
			stream->error = -errno;
		at += load_u64(header + CTF_AT_PACKET_BITS, false) / 8;
	}
}

int out_stream_finish(struct out_stream *stream, uint64_t lost)
{
	uint64_t extra = lost - MIN(lost, stream->discarded);
	if (extra && !stream->uncounted_gaps)
		out_stream_add_loss(stream, stream->end, extra);
	else
		out_stream_flush(stream);
	AUTO_CLOSE int fd = open_file(stream, O_RDWR);
	if (extra && stream->uncounted_gaps)
		raise_counts(stream, fd, extra);
	if (!stream->error && fsync(fd) < 0)
		stream->error = -errno;
	return stream->error;
}
