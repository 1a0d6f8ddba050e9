// Cuts one endless trace into files, each of which can be opened alone.
//
// Two things make that possible. Each file begins with a preamble: copies of the packets that
// describe the system and name its processes and values. And a sequence with incremental state,
// such as interned names, goes on into its old file until the sequence clears that state. So
// several files are open for a moment after each cut:
//
//                       cut        B clears its state      rotation_complete_cuts
//                        |                 |                         |
//   old file   A B A B A | . B . B . B . B |                         | finished
//   new file             | P A . A . A . A | B A B A B A B A B A B A | B A B ...
//
//   P: the preamble     A: a sequence without state     B: a sequence with state
//
// Packets of the preamble's kinds are copied to all open files. Every other packet goes to exactly
// one, and each file says where its streams begin and end (account/positions.h).
//
// All functions but rotation_init wait for the disk, and so are for the jobs of the folder's
// worker.
#pragma once

#include "account/positions.h"
#include "base/map.h"
#include "output/packet_role.h"
#include "output/trace_folder.h"

struct rotation_options {
	struct trace_folder *folder; // borrowed
	uint64_t file_bytes;	     // files are cut at about this size
	uint32_t sync_period_ms;
	// Called at each cut. The owner then has all sequences clear their incremental state and
	// flush, and calls rotation_complete_cuts once their older packets have been written.
	void (*on_cut)(void *context);
	void *context;
};

// Must not move. The owner may read the first group of members.
struct rotation {
	struct positions positions; // has the account of all that was given to be written
	uint64_t unwritten_bytes;   // lost to the disk, the quota or the budget
	struct failure error;	    // why nothing is being written; empty while all is well
	bool is_over_budget;
	uint64_t cut_count;

	struct rotation_options options; // the owner's jobs may change its numbers
	struct trace_folder *folder;	 // has the list of the open files
	struct trace_file *current; // NULL from a cut or a failure until the next file is opened
	uint64_t preamble_bytes;    // of the current file
	bool awaits_checkpoint;	    // a cut is due, but has to wait; see may_cut
	bool is_ending;
	uint64_t retry_ns;	   // on the boot clock; no file is opened before then
	uint64_t next_sync_ns;	   // likewise, no file is synced before then
	uint64_t synced_items;	   // the events and other packets written before the last sync
	struct map sequence_files; // from the id of a sequence with state to its open file

	struct buffer preamble[PREAMBLE_PARTS]; // for the next file; each part is a Trace
};

void rotation_init(struct rotation *rotation, const struct rotation_options *options);
// Finishes all files.
void rotation_deinit(struct rotation *rotation);

// Takes the packets of a Trace.
void rotation_write(struct rotation *rotation, struct span trace);
// Cuts the current file, if there is one. The next packet opens a new file.
void rotation_cut(struct rotation *rotation);
// Finishes the files of the first `cut_count` cuts.
void rotation_complete_cuts(struct rotation *rotation, uint64_t cut_count);
// Writes out the packets that the open files have buffered. Call it regularly, since it also syncs
// them, and notices when one is removed or a failed disk works again.
void rotation_flush(struct rotation *rotation);
