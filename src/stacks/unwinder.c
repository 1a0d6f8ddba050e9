#include "stacks/unwinder.h"

#include "trace_numbers.h"

enum {
	// How much a function in assembly may have pushed, where the link register has its caller.
	MAX_LEAF_FRAME = REGISTER_LINK < 0 ? 0 : 16 * sizeof(uintptr_t),
	// A valid index even where there is no frame pointer, and so no rule that uses one.
	FP_INDEX = MAX(REGISTER_FP, 0),
};

struct walk {
	struct processes *all;
	struct process *process;
	struct stack_copy copy;
	bool by_frame_pointer;
	struct stack *stack;
};

// Removes what is not part of the address: Thumb's mark, or a signature of pointer authentication.
static uint64_t code_address(uint64_t pc)
{
#if defined(__arm__)
	return pc & ~UINT64_C(1);
#elif defined(__aarch64__)
	return pc & UINT64_C(0xffffffffffff);
#else
	return pc;
#endif
}

static const struct rule *add_frame(const struct walk *walk, uint64_t pc, bool is_return)
{
	struct stack *stack = walk->stack;
	struct code_place place;
	if (stack->count == STACK_MAX_FRAMES ||
	    !process_find_code(walk->all, walk->process, code_address(pc) - is_return, is_return,
			       &place))
		return NULL;
	stack->frames[stack->count++] =
		(struct stack_frame){ place.file, place.address, place.site.name };
	return place.site.rule;
}

bool unwind_add_frame(struct processes *all, struct process *process, uint64_t address,
		      bool is_return, struct stack *stack)
{
	return add_frame(&(struct walk){ .all = all, .process = process, .stack = stack }, address,
			 is_return);
}

static bool is_known(const struct registers *state, int index)
{
	return index >= 0 && state->known >> index & 1;
}

// A chain of frame pointers leads up the stack, and ends with 0.
static bool follow_frame_pointer(const struct walk *walk, struct registers *state)
{
	struct rule rule;
	rule_make_for_frame_pointer(&rule);
	uintptr_t own = state->values[FP_INDEX];
	if (own % sizeof(uintptr_t) ||
	    (is_known(state, REGISTER_SP) && own < state->values[REGISTER_SP]) ||
	    !rule_apply(&rule, &walk->copy, state))
		return false;
	uintptr_t callers = state->values[FP_INDEX];
	if (callers && callers <= own)
		state->known &= ~(UINT64_C(1) << FP_INDEX);
	return true;
}

static int walk_from(const struct walk *walk, struct registers state, bool is_return,
		     bool may_guess);

// A stub or a function in assembly has no rules, but seldom has a frame. The guess is kept only if
// the rules then lead all the way to the thread's start.
static bool guess_caller_of_leaf(const struct walk *walk, const struct registers *state)
{
	size_t count = walk->stack->count;
	for (int32_t size = 0; size <= MAX_LEAF_FRAME; size += (int32_t)sizeof(uintptr_t)) {
		struct rule rule;
		struct registers caller = *state;
		rule_make_for_leaf(&rule, size);
		if (rule_apply(&rule, &walk->copy, &caller) &&
		    !walk_from(walk, caller, true, false))
			return true;
		walk->stack->count = count;
	}
	return false;
}

// Adds frames up to the thread's start, and returns the stack's error. A caller is found by the
// file's rule. Where there is none, and `may_guess` is set, an interrupted function is tried as a
// leaf, and then the frame pointer is followed.
static int walk_from(const struct walk *walk, struct registers state, bool is_return,
		     bool may_guess)
{
	for (;;) {
		const struct rule *rule = add_frame(walk, state.values[REGISTER_PC], is_return);
		if (!rule)
			return walk->stack->count == STACK_MAX_FRAMES
				       ? PROFILING_UNWIND_ERROR_MAX_FRAMES_EXCEEDED
				       : PROFILING_UNWIND_ERROR_INVALID_MAP;
		enum rule_kind kind = rule->kind;
		if (kind == RULE_OUTERMOST ||
		    (walk->by_frame_pointer && is_known(&state, REGISTER_FP) &&
		     !state.values[FP_INDEX]))
			return 0;
		if (walk->by_frame_pointer)
			kind = RULE_NONE;
		struct registers before = state;
		if (kind != RULE_NONE && rule_apply(rule, &walk->copy, &state)) {
			// Only a function that has been interrupted can have no frame.
			if (is_return && kind == RULE_CALL && is_known(&before, REGISTER_SP) &&
			    state.values[REGISTER_SP] == before.values[REGISTER_SP])
				return PROFILING_UNWIND_ERROR_UNWIND_INFO;
		} else if (kind != RULE_NONE && is_known(&state, REGISTER_SP)) {
			return PROFILING_UNWIND_ERROR_MEMORY_INVALID;
		} else if (may_guess && !is_return && guess_caller_of_leaf(walk, &state)) {
			return 0;
		} else if ((!may_guess && !walk->by_frame_pointer) ||
			   !follow_frame_pointer(walk, &state)) {
			return PROFILING_UNWIND_ERROR_UNWIND_INFO;
		}
		is_return = kind != RULE_SIGNAL;
	}
}

void unwind(struct processes *all, struct process *process, struct registers registers,
	    struct span copy, bool by_frame_pointer, struct stack *stack)
{
	const struct walk walk = {
		all, process, { registers.values[REGISTER_SP], copy }, by_frame_pointer, stack
	};
	size_t count = stack->count;
	int error = walk_from(&walk, registers, false, !by_frame_pointer);
	if (stack->count > count)
		process->is_in_exec = false;
	// During an exec the registers are those of the old program, and the stack is not cut.
	if (!process->is_in_exec)
		stack->error = error;
}
