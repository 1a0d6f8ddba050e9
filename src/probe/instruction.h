// What is known of one machine instruction: its length, and where it can lead.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The next instruction runs after the first two, and after the others only if they are conditional.
enum flow {
	FLOW_NEXT,
	FLOW_CALL,
	FLOW_JUMP,     // to `target`
	FLOW_INDIRECT, // a jump through a register or memory
	FLOW_RETURN,
	FLOW_TRAP,
	FLOW_UNPROBEABLE_RETURN, // one that checks a signed address, as retaa on arm64
};

// What helps to tell the jump of a switch from a tail call.
enum hint {
	HINT_NONE,
	HINT_PADDING,
	HINT_GROWS_STACK,
	HINT_SHRINKS_STACK,
	HINT_ADDS_REGISTERS, // as before a jump by a table of distances
	HINT_SWITCH,	     // an indirect jump that stays in its function
	HINT_TABLE,	     // an indirect jump by the table of addresses at `data`
};

struct instruction {
	size_t size; // 0 if the instruction is unknown or cut short
	enum flow flow;
	enum hint hint;
	bool is_conditional;
	uint64_t target;
	// The fixed address that it reads, or 0. The size is known only for a constant that is kept
	// among the code.
	uint64_t data;
	size_t data_size;
};

// The low `bits` bits of `value`, as a signed number.
static inline uint64_t signed_field(uint64_t value, unsigned bits)
{
	uint64_t sign = UINT64_C(1) << (bits - 1);
	return ((value & (2 * sign - 1)) ^ sign) - sign;
}
