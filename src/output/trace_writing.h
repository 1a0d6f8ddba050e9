// Writes one trace from a command's loop to a file that the user has named, and keeps its account.
// A stalled disk or pipe leaves the loop running, and a signal can end the wait for it.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "account/positions.h"
#include "output/identity.h"
#include "output/output.h"
#include "output/output_queue.h"

// Must not move.
struct trace_writing {
	struct output *output;
	struct output_queue queue;  // takes the packets
	struct positions positions; // has the account of what has been written
	uint64_t snapshot_time;	    // the owner sets this for a clone; see positions_close_snapshot

	uv_loop_t *loop;
	uint64_t max_size;
	struct buffer first_packets; // a Trace, written before the queue's first batch
	struct timer *stall_timer;
	unsigned signal_count;
	bool is_abandoned; // the output has stalled, and the process must end without any cleanup
	struct verdict verdict; // once the loop has been stopped, unless it is abandoned
};

// The output is borrowed, and open for a trace. With a `max_size`, what would pass it is left out.
void trace_writing_init(struct trace_writing *writing, uv_loop_t *loop, struct output *output,
			uint64_t max_size, const struct file_identity *identity);
// Only after trace_writing_finish has stopped the loop.
void trace_writing_deinit(struct trace_writing *writing);

// Writes the rest, gives the verdict, and then stops the loop.
void trace_writing_finish(struct trace_writing *writing);
// Call this for each signal that asks the command to end. If the output then takes nothing for
// three seconds, it is abandoned and the loop stops. A regular file, whose disk may only be
// slow, is abandoned only after a second signal.
void trace_writing_hurry(struct trace_writing *writing);
