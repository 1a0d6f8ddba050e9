#include "wire/file_sink.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/sequence_stamp.h"
#include "wire/writer.h"

enum {
	FLUSH_SIZE = 64 << 10
};

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct file_sink *file = (struct file_sink *)sink;
	if (file->error || file->is_at_max)
		return false;

	struct sequence_stamp storage;
	struct span stamp = NO_BYTES;
	if (file->sequence_id)
		stamp = sequence_stamp_encode(&storage, file->sequence_id);
	size_t before = file->pending.size, size = spans_size(pieces, count) + stamp.size;
	wire_header(&file->pending, TRACE_PACKET, size);
	size += file->pending.size - before;
	if (file->max_size && file->size + size > file->max_size) {
		file->pending.size = before;
		file->is_at_max = true;
		return false;
	}
	buffer_append_spans(&file->pending, pieces, count);
	buffer_append(&file->pending, stamp.data, stamp.size);
	file->size += size;
	if (file->pending.size >= FLUSH_SIZE)
		file_sink_flush(file);
	return !file->error;
}

void file_sink_init(struct file_sink *file, int fd)
{
	*file = (struct file_sink){ .sink.write = write_packet, .fd = fd };
}

void file_sink_deinit(struct file_sink *file)
{
	buffer_deinit(&file->pending);
}

// After an error, when only the first `written` pending bytes have reached the file. Cuts a partly
// written packet off the file if that is possible, and drops the rest.
static void drop_pending(struct file_sink *file, size_t written)
{
	size_t whole = 0;
	FOR_EACH_FIELD(packet, ((struct span){ file->pending.data, written }))
		whole += packet->whole.size;
	off_t end = lseek(file->fd, 0, SEEK_CUR);
	if (whole == written || end < 0 || ftruncate(file->fd, end - (off_t)(written - whole)) < 0)
		whole = written;
	file->lost_bytes = file->pending.size - whole;
	file->size -= file->lost_bytes;
	file->pending.size = 0;
}

int file_sink_flush(struct file_sink *file)
{
	size_t done = 0;
	while (done < file->pending.size) {
		ssize_t size =
			write(file->fd, file->pending.data + done, file->pending.size - done);
		if (size > 0) {
			done += (size_t)size;
		} else if (size < 0 && errno == EAGAIN) {
			if (file->never_waits)
				break;
			poll(&(struct pollfd){ file->fd, POLLOUT, 0 }, 1, -1);
		} else if (size == 0 || errno != EINTR) {
			file->error = size ? -errno : -EIO;
			drop_pending(file, done);
			return file->error;
		}
	}
	buffer_consume(&file->pending, done);
	return file->error;
}

int trace_file_trim(int fd, uint64_t *size)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return -errno;
	for (*size = 0;;) {
		uint8_t header[1 + VARINT_MAX_SIZE];
		ssize_t got = pread(fd, header, sizeof(header), (off_t)*size);
		if (got < 0)
			return -errno;
		struct span rest = { header, (size_t)got };
		uint64_t tag, length;
		if (!wire_take_varint(&rest, &tag) ||
		    tag != WIRE_TAG(TRACE_PACKET, WIRE_DELIMITED) ||
		    !wire_take_varint(&rest, &length))
			break;
		uint64_t start = *size + (size_t)got - rest.size;
		if (start > (uint64_t)status.st_size || length > (uint64_t)status.st_size - start)
			break;
		*size = start + length;
	}
	return ftruncate(fd, (off_t)*size) < 0 ? -errno : 0;
}
