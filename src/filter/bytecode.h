// The bytecode of a trace_filter, which says for each type of message which fields may pass.
//
// It is a list of 32-bit words as varints, of which the last is a checksum. A word has a field's
// number above 3 bits of opcode, and some opcodes take the next word as their argument. The types
// are numbered in the order in which they end, and type 0 is Trace. Version 2 adds an opcode for
// strings that are to be redacted, and the overlay adds or changes single fields.
#pragma once

#include <stdint.h>

#include "base/failure.h"
#include "base/span.h"

// What becomes of a field: one of these, plus an argument above the lowest FIELD_ACTION_BITS.
enum field_action {
	FIELD_DROP,
	FIELD_KEEP,
	FIELD_FILTER, // a message; the argument is its type
	FIELD_REDACT, // a string; the argument is its semantic type
};

enum {
	FIELD_ACTION_BITS = 2,
	FIELD_ACTION_MASK = (1 << FIELD_ACTION_BITS) - 1,
};

struct message_rules {
	uint32_t *low; // the actions of the lowest field numbers, by number
	size_t low_count;
	struct field_range *high; // of the others, in rising order
	size_t high_count;
};

struct bytecode {
	struct message_rules *types;
	size_t type_count;
	uint32_t packet_type; // TracePacket's
};

// `overlay` may be empty. Whatever the outcome, bytecode_deinit must follow.
int bytecode_init(struct bytecode *code, struct span base, struct span overlay,
		  struct failure *err);
void bytecode_deinit(struct bytecode *code);

uint32_t bytecode_high_action(const struct message_rules *rules, uint64_t number);

static inline uint32_t bytecode_action(const struct message_rules *rules, uint64_t number)
{
	return number < rules->low_count ? rules->low[number] : bytecode_high_action(rules, number);
}
