// A packet sink that writes a Perfetto trace file, as the service would.
#pragma once

#include "base/buffer.h"
#include "wire/sink.h"

struct file_sink {
	struct packet_sink sink;
	int fd;	   // borrowed
	int error; // the first negative errno; nothing is written after it
	struct buffer pending;
};

void file_sink_init(struct file_sink *file, int fd);
void file_sink_deinit(struct file_sink *file);

// Writes out what is pending. Returns file->error.
int file_sink_flush(struct file_sink *file);
