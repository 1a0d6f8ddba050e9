// An unwinding rule: how the registers of a function's caller follow from the function's own
// registers and its stack, at one instruction.
//
// A rule is a list of steps over numbered values. The first values are the registers, and each load
// adds one. A function that has pushed the frame pointer on x86-64 has this rule:
//
//   v17 = load(sp + 8)    pc = v17    v18 = load(sp)    fp = v18    sp = sp + 16
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/span.h"
#include "stacks/registers.h"

enum {
	RULE_LOAD = UINT8_MAX, // as a step's target
	RULE_MAX_LOADS = REGISTER_COUNT + 4,
};

enum rule_kind {
	RULE_NONE, // the file does not say
	RULE_OUTERMOST,
	RULE_CALL,
	RULE_SIGNAL, // the caller was interrupted, so its pc is no return address
};

struct rule_step {
	int32_t offset;
	uint16_t base;	 // the value that the offset is added to
	uint16_t target; // a register of the caller, or RULE_LOAD
};

// Only the first rule_size bytes need to exist. A zeroed struct is RULE_NONE.
struct rule {
	uint16_t kind; // enum rule_kind
	uint16_t loads, count;
	struct rule_step steps[RULE_MAX_LOADS + REGISTER_COUNT];
};

struct registers {
	uintptr_t values[REGISTER_COUNT];
	uint64_t known; // a bit for each
};

// The bytes that a sample has copied from a thread's stack.
struct stack_copy {
	uintptr_t address;
	struct span bytes;
};

size_t rule_size(const struct rule *rule);
// Returns the number of the new value. The rule must have room for it.
int rule_add_load(struct rule *rule, int base, int32_t offset);
void rule_set(struct rule *rule, int target, int base, int32_t offset);

// The rule of a function that has saved nothing, and has taken that many bytes of the stack.
void rule_make_for_leaf(struct rule *rule, int32_t frame_size);
// The rule of a function that keeps a frame pointer. RULE_NONE where that has no standard form.
void rule_make_for_frame_pointer(struct rule *rule);

// Turns a function's registers into its caller's. False, with them unchanged, if the caller's pc
// is not known.
bool rule_apply(const struct rule *rule, const struct stack_copy *stack, struct registers *state);
