#include "reader/slices.h"

enum {
	MAX_BYTES = 64 << 20,
	// Empty stacks are kept for their next slice, up to this many.
	KEPT_STACKS = 4096,
	STACK_OVERHEAD = 128,
};

// A track's stack is a buffer that is read from its end, where the innermost slice is:
//
//   | name | struct opening | name | struct opening |
struct opening {
	uint64_t time, name_size;
};

static void free_stack(struct buffer *stack)
{
	buffer_deinit(stack);
	free(stack);
}

void open_slices_deinit(struct open_slices *slices)
{
	FOR_EACH(slot, slices->stacks.slots, slices->stacks.capacity)
		if (slot->value)
			free_stack(map_get_pointer(&slices->stacks, slot->key));
	map_deinit(&slices->stacks);
	buffer_deinit(&slices->name);
	slices->bytes = 0;
}

void open_slices_clear(struct open_slices *slices, uint64_t track)
{
	struct buffer *stack = map_get_pointer(&slices->stacks, track);
	if (!stack)
		return;
	slices->bytes -= stack->size;
	stack->size = 0;
	if (slices->stacks.count <= KEPT_STACKS)
		return;
	free_stack(stack);
	map_remove(&slices->stacks, track);
}

void open_slices_begin(struct open_slices *slices, uint64_t track, uint64_t time, struct span name)
{
	if (slices->bytes + slices->stacks.count * STACK_OVERHEAD > MAX_BYTES)
		open_slices_deinit(slices);
	struct buffer *stack = map_get_pointer(&slices->stacks, track);
	if (!stack) {
		stack = xcalloc(1, sizeof(*stack));
		map_set(&slices->stacks, track, (uintptr_t)stack);
	}
	buffer_append(stack, name.data, name.size);
	buffer_append(stack, &(struct opening){ time, name.size }, sizeof(struct opening));
	slices->bytes += name.size + sizeof(struct opening);
}

bool open_slices_end(struct open_slices *slices, uint64_t track, uint64_t time, struct span *name,
		     uint64_t *duration)
{
	struct buffer *stack = map_get_pointer(&slices->stacks, track);
	if (!stack || !stack->size)
		return false;
	struct opening opening;
	memcpy(&opening, stack->data + stack->size - sizeof(opening), sizeof(opening));
	size_t size = sizeof(opening) + (size_t)opening.name_size;
	stack->size -= size;
	slices->bytes -= size;
	slices->name.size = 0;
	buffer_append(&slices->name, stack->data + stack->size, (size_t)opening.name_size);
	*name = span_of(&slices->name);
	*duration = time - MIN(time, opening.time);
	if (!stack->size)
		open_slices_clear(slices, track);
	return true;
}
