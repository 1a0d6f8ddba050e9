#include "wire/file_sink.h"

#include "base/file.h"
#include "trace_numbers.h"
#include "wire/varint.h"
#include "wire/writer.h"

enum {
	FLUSH_SIZE = 64 << 10,
	SEQUENCE_ID = 2, // 1 is the service's own
};

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	// Interned symbols belong to a sequence, which the service normally names.
	static const uint8_t sequence[] = {
		WIRE_TAG(TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, WIRE_VARINT),
		SEQUENCE_ID,
	};
	struct file_sink *file = (struct file_sink *)sink;
	wire_header(&file->pending, TRACE_PACKET, spans_size(pieces, count) + sizeof(sequence));
	FOR_EACH(piece, pieces, count)
		buffer_append(&file->pending, piece->data, piece->size);
	buffer_append(&file->pending, sequence, sizeof(sequence));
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

int file_sink_flush(struct file_sink *file)
{
	if (!file->error)
		file->error = fd_write_all(file->fd, file->pending.data, file->pending.size);
	file->pending.size = 0;
	return file->error;
}
