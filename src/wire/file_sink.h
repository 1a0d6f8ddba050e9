// A packet sink that writes a Perfetto trace file. When a write fails, a regular file is cut back
// to its last whole packet, so that it still opens.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "wire/sink.h"

struct file_sink {
	struct packet_sink sink;
	int fd;	       // borrowed
	int error;     // the first negative errno; nothing is written after it
	uint64_t size; // of the file, including what is pending

	// The caller may set these three before the first packet.
	// The first packet that would take the file past this size is refused, and so are all later
	// ones. 0 means no limit.
	uint64_t max_size;
	// For a non-blocking descriptor: bytes that it does not accept stay pending.
	bool never_waits;
	// Unless it is 0, this is stamped on each packet, as a service would do.
	uint32_t sequence_id;

	bool is_at_max;
	uint64_t lost_bytes;   // accepted by the sink, but kept out of the file by the error
	struct buffer pending; // accepted, and not yet written
};

void file_sink_init(struct file_sink *file, int fd);
void file_sink_deinit(struct file_sink *file);
// Writes out what is pending. Returns file->error.
int file_sink_flush(struct file_sink *file);

// Truncates a trace file after its last whole packet, and sets *size to the new size. `fd` must be
// open for reading and writing. Returns 0 or a negative errno.
int trace_file_trim(int fd, uint64_t *size);
