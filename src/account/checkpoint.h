// Counts of loss by cause, and the checkpoints that carry them. protos/account.proto has the
// format.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/span.h"
#include "trace_numbers.h"

enum {
	CHECKPOINT_FORMAT_VERSION = 1,
	LOSS_CAUSES = LOSS_SAMPLER + 1,
};

// An amount of a stream. The packets include those that hold the events.
struct items {
	uint64_t events, packets;
};

struct loss_count {
	struct items items;
	uint64_t gaps; // of unknown size
};

// A zeroed struct means no loss.
struct losses {
	struct loss_count by[LOSS_CAUSES]; // indexed by LOSS_*
	uint32_t ongoing;		   // a bit for each cause whose latest gap has not ended
};

void items_add(struct items *sum, struct items more);
// What `all` has beyond `part`. A count that would be negative is 0.
struct items items_without(struct items all, struct items part);

void losses_add(struct losses *sum, const struct losses *more);
// Adds what was lost between two states of the same counters. A gap that was going on at `from`
// counts again, since it reaches into that time.
void losses_add_since(struct losses *sum, const struct losses *from, const struct losses *to);
// Counts a gap when one of that cause begins, and notes when it ends. True if either happened.
bool losses_set_ongoing(struct losses *losses, int cause, bool is_ongoing);
struct loss_count losses_total(const struct losses *losses);

// These two take the repeated field `number` of a message. An unknown cause is LOSS_UNKNOWN.
void losses_encode(const struct losses *losses, uint32_t number, struct buffer *out);
struct losses losses_decode(struct span message, uint32_t number);

// A Checkpoint without its source's name and outcomes, which few of them have.
struct checkpoint {
	int kind; // CHECKPOINT_*
	uint64_t stream;
	struct items passed_on;
	struct losses losses;
	bool is_checked;
	uint64_t time; // 0 if it has none
};

// Appends the fields of a Checkpoint.
void checkpoint_encode(const struct checkpoint *checkpoint, struct buffer *out);
// Any bytes are safe input. False for a version or a kind that this program does not know.
bool checkpoint_decode(struct span message, struct checkpoint *out);
