#include "stacks/rule.h"

enum {
	WORD = sizeof(uintptr_t),
	UNKNOWN_VALUE = REGISTER_COUNT + RULE_MAX_LOADS, // the number of a value that no load sets
};

enum certainty {
	UNKNOWN,
	KNOWN,
	// The word lies below the stack pointer. The function has popped it already, and its tables
	// do not say so.
	POPPED
};

size_t rule_size(const struct rule *rule)
{
	return offsetof(struct rule, steps) + rule->count * sizeof(*rule->steps);
}

void rule_set(struct rule *rule, int target, int base, int32_t offset)
{
	rule->steps[rule->count++] = (struct rule_step){ offset, (uint16_t)base, (uint16_t)target };
}

int rule_add_load(struct rule *rule, int base, int32_t offset)
{
	rule_set(rule, RULE_LOAD, base, offset);
	return REGISTER_COUNT + rule->loads++;
}

void rule_make_for_leaf(struct rule *rule, int32_t frame_size)
{
	*rule = (struct rule){ .kind = RULE_CALL };
	if (REGISTER_LINK < 0) { // the call has pushed the return address
		rule_set(rule, REGISTER_PC, rule_add_load(rule, REGISTER_SP, frame_size), 0);
		frame_size += WORD;
	} else {
		rule_set(rule, REGISTER_PC, REGISTER_LINK, 0);
	}
	rule_set(rule, REGISTER_SP, REGISTER_SP, frame_size);
}

void rule_make_for_frame_pointer(struct rule *rule)
{
	*rule = (struct rule){ 0 };
	if (REGISTER_FP < 0)
		return;
	rule->kind = RULE_CALL;
	rule_set(rule, REGISTER_PC, rule_add_load(rule, REGISTER_FP, WORD), 0);
	rule_set(rule, REGISTER_FP, rule_add_load(rule, REGISTER_FP, 0), 0);
	// On arm64 the two words can be anywhere in the frame, so the stack pointer is not known.
	rule_set(rule, REGISTER_SP, REGISTER_LINK < 0 ? REGISTER_FP : UNKNOWN_VALUE, 2 * WORD);
}

static enum certainty load(const struct stack_copy *stack, uintptr_t *value)
{
	uintptr_t offset = *value - stack->address;
	if (*value < stack->address && stack->address - *value <= REGISTER_COUNT * WORD)
		return POPPED;
	if (stack->bytes.size < WORD || offset > stack->bytes.size - WORD)
		return UNKNOWN;
	memcpy(value, (const uint8_t *)stack->bytes.data + offset, WORD);
	return KNOWN;
}

bool rule_apply(const struct rule *rule, const struct stack_copy *stack, struct registers *state)
{
	// The last of each is for UNKNOWN_VALUE.
	uintptr_t loaded[RULE_MAX_LOADS + 1] = { 0 };
	uint8_t certainties[RULE_MAX_LOADS + 1] = { UNKNOWN };
	size_t load_count = 0;
	struct registers caller = *state;
	caller.known &= ~(UINT64_C(1) << REGISTER_PC);
	FOR_EACH(step, rule->steps, rule->count) {
		bool is_register = step->base < REGISTER_COUNT;
		uintptr_t value = (uintptr_t)(intptr_t)step->offset +
				  (is_register ? state->values[step->base]
					       : loaded[step->base - REGISTER_COUNT]);
		enum certainty certainty = is_register ? state->known >> step->base & 1
						       : certainties[step->base - REGISTER_COUNT];
		if (step->target == RULE_LOAD) {
			certainties[load_count] =
				(uint8_t)(certainty == KNOWN ? load(stack, &value) : UNKNOWN);
			loaded[load_count++] = value;
		} else if (certainty != POPPED) {
			caller.values[step->target] = value;
			caller.known &= ~(UINT64_C(1) << step->target);
			caller.known |= (uint64_t)(certainty == KNOWN) << step->target;
		}
	}
	if (!(caller.known >> REGISTER_PC & 1))
		return false;
	*state = caller;
	return true;
}
