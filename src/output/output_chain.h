// A sink for a trace file that may be compressed.
#pragma once

#include "wire/deflate_sink.h"
#include "wire/file_sink.h"

// Must not move.
struct trace_output {
	struct packet_sink *sink; // write here
	struct deflate_sink deflate;
	struct file_sink file;
};

static inline void trace_output_init(struct trace_output *output, int fd, bool compress)
{
	file_sink_init(&output->file, fd);
	deflate_sink_init(&output->deflate, &output->file.sink);
	output->sink = compress ? &output->deflate.sink : &output->file.sink;
}

static inline void trace_output_deinit(struct trace_output *output)
{
	deflate_sink_deinit(&output->deflate);
	file_sink_deinit(&output->file);
}

// Hands everything to the kernel. Returns the file's error.
static inline int trace_output_flush(struct trace_output *output)
{
	deflate_sink_flush(&output->deflate);
	return file_sink_flush(&output->file);
}

// The most that the file can have after a flush.
static inline uint64_t trace_output_bound(const struct trace_output *output)
{
	size_t unpacked = output->deflate.plain.size;
	return output->file.size + (unpacked ? unpacked + unpacked / 256 + 64 : 0);
}
