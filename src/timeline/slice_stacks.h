// The slices that have begun and not yet ended, as a stack for each track.
//
// Either end of a slice can be missing, because of lost events, longjmp or a recording that starts
// late. The callers say when they have learnt that an end cannot come.
#pragma once

#include "wire/track_writer.h"

#define SLICE_MISSED_END "missed_end" // the flag of an end that was not seen

enum {
	MAX_OPEN_SLICES = 4096 // on one track
};

struct open_slice {
	uint64_t pair;	// the same for both ends, and for no slice of another kind
	uint64_t value; // for a call, its stack pointer
	// Stack pointers this far apart are on different stacks. 0 if the slice is no call.
	uint64_t stack_size;
	// At the entry, the stack pointer is below where it is after the return.
	bool stack_is_lower;
};

// The outermost comes first.
struct slice_stack {
	size_t count, capacity;
	struct open_slice slices[];
};

// Set `tracks`, which is borrowed, and zero the rest.
struct slice_stacks {
	struct tracks *tracks;
	uint64_t unpaired; // how many slices lacked their beginning or their end
	struct map stacks; // by track
	uint64_t last_track;
	struct slice_stack *last_stack; // of that track, or NULL if it has to be looked up
};

// Forgets all open slices. The struct can still be used.
void slice_stacks_deinit(struct slice_stacks *open);

// The slow paths of the next two functions. Both return the track's stack.
struct slice_stack *slice_stacks_look_up(struct slice_stacks *open, uint64_t track);
struct slice_stack *slice_stacks_make_room(struct slice_stacks *open, uint64_t time);

// Makes the track the one that the other functions act on. Its stack is valid until the next push.
static ALWAYS_INLINE struct slice_stack *slice_stacks_of(struct slice_stacks *open, uint64_t track)
{
	if (LIKELY(track == open->last_track && open->last_stack))
		return open->last_stack;
	return slice_stacks_look_up(open, track);
}

// Notes a beginning. The caller writes its event.
static ALWAYS_INLINE void slice_stacks_push(struct slice_stacks *open, struct open_slice slice,
					    uint64_t time)
{
	struct slice_stack *stack = open->last_stack;
	if (UNLIKELY(stack->count == stack->capacity))
		stack = slice_stacks_make_room(open, time);
	stack->slices[stack->count++] = slice;
}

// Ends all slices but the first `count`. They get the flag `mark`, or if that is NULL, they count
// as having missed their ends.
void slice_stacks_end_above(struct slice_stacks *open, size_t count, uint64_t time,
			    const char *mark);

// Notes the end of the slice with that index, and ends those inside it. The caller writes its
// event.
static ALWAYS_INLINE void slice_stacks_pop(struct slice_stacks *open, size_t index, uint64_t time)
{
	if (UNLIKELY(index + 1 < open->last_stack->count))
		slice_stacks_end_above(open, index + 1, time, NULL);
	open->last_stack->count--;
}

// The index of the innermost slice that has the pair and the value, or SIZE_MAX.
static ALWAYS_INLINE size_t slice_stack_find(const struct slice_stack *stack, uint64_t pair,
					     uint64_t value)
{
	size_t at = stack->count;
	while (at-- && (stack->slices[at].pair != pair || stack->slices[at].value != value))
		continue;
	return at;
}
