// One stream's part in a trace, and whether it balances. For this folder alone.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/checkpoint.h"
#include "account/reported.h"
#include "account/service_counters.h"
#include "account/stretches.h"
#include "account/verdict.h"

// What the checkpoints of a stream have said.
struct stream_checkpoints {
	struct checkpoint opening; // zeroed if the part begins with the stream
	struct checkpoint latest;
	struct buffer details;	    // the source's name and outcomes, as fields of a Checkpoint
	struct checkpoint earliest; // where the part would begin if nothing came before its packets
	bool is_late;		    // from its SourceState
	uint64_t first_time, last_time; // of the checkpoints that have a time; 0 if none has
	uint64_t checked_time;		// the latest time that a checked checkpoint had
	uint64_t interference; // see losses_interference, as of the latest checked checkpoint
	uint64_t checks;       // how many of those there were

	// For positions.c.
	bool is_placed;		    // positions.c has seen the stream
	void *file;		    // that takes the stream's packets; NULL if that is finished
	bool is_in_file;	    // the stream's opening has reached that file
	struct checkpoint boundary; // where the stream entered that file, or else left its last one
	struct items found_before;  // the stream's `found` at the boundary
	struct items unwritten_since; // since the boundary
	struct losses untold;	      // unwritten packets that no file has counted yet
};

// The packets of one sequence, up to where its part ends.
struct stream {
	uint64_t sequence; // 0 if the stream is known only from the service's packets
	struct items found, found_since_latest;
	bool has_hole;	     // a loss is marked, and no checkpoint has counted it yet
	bool marks_a_loss;   // some bundle has lost_events
	bool follows_a_loss; // some packet had previous_packet_dropped
	struct reported reported;
	struct stream_checkpoints *checkpoints; // NULL before the first
	struct stream *next;
};

void stream_destroy(struct stream *stream);
// True if its latest checkpoint is of that kind. Accepts NULL.
bool stream_has_kind(const struct stream *stream, int kind);

// Adds the part's losses to the verdict. False if it may have lost more.
bool stream_balance(const struct stream *stream, const struct service_counters *service,
		    struct verdict *verdict);
// Says why stream_balance was false.
void stream_add_doubt(const struct stream *stream, struct verdict *verdict);
void stream_add_stretch(const struct stream *stream, struct stretches *list);

// These need a stream that has checkpoints.

void stream_advance(struct stream *stream, const struct checkpoint *checkpoint);
char *stream_source(const struct stream *stream); // its name, for the caller to free
bool stream_has_last_checkpoint(const struct stream *stream);
// The position after the stream's last packet. It is checked if that packet was a checked
// checkpoint.
struct checkpoint stream_position(const struct stream *stream);

// A count that grows with each loss that is found only by a check, and so has no known place in the
// stream. If it is equal at two checks, no such loss lies between them.
uint64_t losses_interference(const struct losses *losses);
