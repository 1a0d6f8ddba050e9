// A sink that cuts one endless trace into files, each of which opens alone.
//
// Each file starts with the packets that describe the system and name its processes. A sequence
// with incremental state stays with its old file until it starts afresh, so for a moment several
// files are open. Every other packet goes to exactly one file.
#pragma once

#include "base/map.h"
#include "output/trace_folder.h"

// What every file needs the latest of.
enum {
	ROTATION_KEPT_KINDS = 6
};

// Set the first four fields and zero the rest, then call rotation_init.
struct rotation {
	struct trace_folder *folder;
	uint64_t file_bytes;
	// A file has been cut off. Have all sequences start afresh, and then call rotation_settle.
	void (*on_cut)(void *context);
	void *context;

	struct packet_sink sink;
	uint64_t unwritten_bytes;
	struct failure error; // why nothing is being written; empty while all is well

	struct trace_file *current;
	uint64_t opening_bytes; // of the current file
	uint64_t retry_ns;
	struct buffer kept[ROTATION_KEPT_KINDS], names;
	struct map homes; // of the sequences with state: their file
};

void rotation_init(struct rotation *rotation);
// Finishes all files.
void rotation_deinit(struct rotation *rotation);

// The next packet starts a new file.
void rotation_cut(struct rotation *rotation);
// Finishes the files that were cut off.
void rotation_complete_cut(struct rotation *rotation);
// Hands what is pending to the kernel.
void rotation_flush(struct rotation *rotation);
