// Writes where each stream begins and ends in a file that holds only a part of a session. With
// these positions the file has an account of its own, and the accounts of rotated files add up.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/account.h"
#include "base/buffer.h"

// For a session that is cut into files. A file is any pointer that stands for it, and each function
// appends packets to a Trace, for the caller to write to that file.
//
// Each packet must be added once it has reached its file, or has failed to, and all earlier packets
// must have been added before a stream enters or leaves a file. A zeroed struct is ready for use.
struct positions {
	struct account account;	  // of the whole session
	struct closing *closings; // of streams that have moved on from a file that is still open
	size_t closing_count;
};

void positions_deinit(struct positions *positions);

// These two take the packets of a Trace.
void positions_add_written(struct positions *positions, void *file, struct span trace);
void positions_add_unwritten(struct positions *positions, struct span trace, int cause);

// True if positions_enter must be called before the sequence's next packet goes to the file.
bool positions_must_enter(const struct positions *positions, uint64_t sequence, const void *file);
void positions_enter(struct positions *positions, uint64_t sequence, void *file,
		     struct buffer *trace);
// True if a stream has marked a loss that no checkpoint has counted yet. A cut now would put the
// mark and the count into different files.
bool positions_await_checkpoint(const struct positions *positions);
// Appends the file's last packets. positions_leave must follow. `is_last` means that the session
// has ended, so that a stream which has not stopped is cut short.
void positions_close(struct positions *positions, void *file, bool is_last, struct buffer *trace);
// For a file that takes no more. After a failed write, call this before the packets that were lost
// are added.
void positions_leave(struct positions *positions, const void *file);
// The same for a file that has been removed, with all that it had.
void positions_lose_file(struct positions *positions, const void *file);

// Appends the last packets of a snapshot. `whole` is the account of the clone, and `kept` that of
// the packets in the file: the same, unless the oldest had to give way for that `cause`.
// `time` is when the clone was asked for, on the boot clock.
void positions_close_snapshot(const struct account *whole, const struct account *kept, int cause,
			      uint64_t time, struct buffer *trace);
// Appends the last packet of a file that has been repaired after a crash.
void positions_mark_cut(struct buffer *trace);
