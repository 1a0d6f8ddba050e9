#include "timeline/slice_stacks.h"

#include "base/cleanup.h"

enum {
	MAX_STACKS = 1 << 16
};

void slice_stacks_deinit(struct slice_stacks *open)
{
	FOR_EACH(slot, open->stacks.slots, open->stacks.capacity)
		if (slot->value)
			free(map_get_pointer(&open->stacks, slot->key));
	map_deinit(&open->stacks);
	open->last_stack = NULL;
}

// An empty stack is normally kept, since most are used again at once. When there are MAX_STACKS,
// this frees the empty ones, and as many of the others as it takes to get down to half.
static void forget_empty_stacks(struct slice_stacks *open)
{
	struct map kept = { 0 };
	FOR_EACH(slot, open->stacks.slots, open->stacks.capacity) {
		if (!slot->value)
			continue;
		struct slice_stack *stack = map_get_pointer(&open->stacks, slot->key);
		if (stack->count && kept.count < MAX_STACKS / 2) {
			map_set(&kept, slot->key, slot->value);
		} else {
			open->unpaired += stack->count;
			free(stack);
		}
	}
	map_deinit(&open->stacks);
	open->stacks = kept;
}

static struct slice_stack *resize(struct slice_stacks *open, struct slice_stack *stack,
				  size_t capacity)
{
	size_t count = stack ? stack->count : 0;
	stack = xrealloc(stack, sizeof(*stack) + capacity * sizeof(struct open_slice));
	stack->count = count;
	stack->capacity = capacity;
	map_set(&open->stacks, open->last_track, (uintptr_t)stack);
	return open->last_stack = stack;
}

struct slice_stack *slice_stacks_look_up(struct slice_stacks *open, uint64_t track)
{
	open->last_track = track;
	open->last_stack = map_get_pointer(&open->stacks, track);
	if (open->last_stack)
		return open->last_stack;
	if (open->stacks.count == MAX_STACKS)
		forget_empty_stacks(open);
	return resize(open, NULL, 1);
}

struct slice_stack *slice_stacks_make_room(struct slice_stacks *open, uint64_t time)
{
	struct slice_stack *stack = open->last_stack;
	if (stack->count < MAX_OPEN_SLICES)
		return resize(open, stack, 2 * stack->capacity);
	slice_stacks_end_above(open, stack->count - 1, time, NULL);
	return stack;
}

void slice_stacks_end_above(struct slice_stacks *open, size_t count, uint64_t time,
			    const char *mark)
{
	for (struct slice_stack *stack = open->last_stack; stack->count > count; stack->count--) {
		AUTO(buffer_deinit) struct buffer fields = { 0 };
		annotate_number(&fields, mark ? mark : SLICE_MISSED_END,
				DEBUG_ANNOTATION_BOOL_VALUE, true);
		tracks_write(open->tracks, time, open->last_track, TRACK_EVENT_TYPE_SLICE_END, NULL,
			     span_of(&fields));
		open->unpaired += !mark;
	}
}
