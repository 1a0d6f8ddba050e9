// A packet sink that cuts one endless trace into files, each of which can be opened alone.
//
// Two things make that possible. Each file begins with a preamble: copies of the packets that
// describe the system and name its processes. And a sequence with incremental state, such as
// interned names, goes on into its old file until the sequence clears that state. So several files
// are open for a moment after each cut:
//
//                       cut        B clears its state      rotation_complete_cut
//                        |                 |                         |
//   old file   A B A B A | . B . B . B . B |                         | finished
//   new file             | P A . A . A . A | B A B A B A B A B A B A | B A B ...
//
//   P: the preamble     A: a sequence without state     B: a sequence with state
//
// Packets of the preamble's kinds go to all open files. Every other packet goes to exactly one.
#pragma once

#include "base/map.h"
#include "output/trace_folder.h"

// The kinds of packet that describe the system. rotation.c lists them.
enum {
	ROTATION_SYSTEM_KINDS = 6
};

// Must not move. The owner writes to `sink`, and may read `unwritten_bytes` and `error`, even after
// rotation_deinit. The other members are private.
struct rotation {
	struct packet_sink sink;  // takes packets in one piece; first, so that it finds the rest
	uint64_t unwritten_bytes; // of the packets that were lost for want of a disk or of room
	struct failure error;	  // why nothing is being written; empty while all is well

	struct trace_folder *folder; // has the list of the open files
	uint64_t file_bytes;
	void (*on_cut)(void *context);
	void *context;

	struct trace_file *current; // NULL from a cut or a failure until the next file is opened
	uint64_t preamble_bytes;    // of the current file
	uint64_t retry_ns;	    // on the boot clock; no file is opened before then
	struct map sequence_files;  // from the id of a sequence with state to its open file

	// The next preamble.
	struct buffer system_packets[ROTATION_SYSTEM_KINDS]; // the latest TracePacket of each kind
	struct buffer process_trees;			     // a Trace
};

// Files are cut at about `file_bytes`. The folder is borrowed.
//
// `on_cut` is called at each cut, which may be during a write to the sink. The owner then has all
// sequences clear their incremental state, and calls rotation_complete_cut once their older packets
// have arrived.
void rotation_init(struct rotation *rotation, struct trace_folder *folder, uint64_t file_bytes,
		   void (*on_cut)(void *context), void *context);
// Finishes all files.
void rotation_deinit(struct rotation *rotation);

// Cuts the current file, if there is one. The next packet opens a new file.
void rotation_cut(struct rotation *rotation);
// Finishes the files that have been cut.
void rotation_complete_cut(struct rotation *rotation);

// Hands what the open files hold back to the kernel. Call it regularly, since it also notices when
// a failed disk works again.
void rotation_flush(struct rotation *rotation);
