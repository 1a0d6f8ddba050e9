#include "stacks/waits.h"

#include "base/text.h"

// A wait outlasts a pass, so it has its own share of the files, and copies of the names.
struct wait {
	struct sample sample;
	bool has_left; // the switch away from its thread has been seen
	int error;
	size_t count;
	struct stack_frame frames[]; // the names follow
};

static void destroy_wait(struct wait *wait)
{
	FOR_EACH(frame, wait->frames, wait->count)
		code_file_release(frame->file);
	free(wait);
}

static void remove_wait(struct waits *waits, struct wait *wait)
{
	map_remove(&waits->by_tid, wait->sample.tid);
	destroy_wait(wait);
}

void waits_deinit(struct waits *waits)
{
	FOR_EACH(slot, waits->by_tid.slots, waits->by_tid.capacity)
		if (slot->value)
			destroy_wait(map_get_pointer(&waits->by_tid, slot->key));
	map_deinit(&waits->by_tid);
}

void waits_drop_all(struct waits *waits)
{
	waits->dropped += waits->by_tid.count;
	waits_deinit(waits);
}

void waits_begin(struct waits *waits, const struct sample *sample)
{
	struct wait *wait = map_get_pointer(&waits->by_tid, sample->tid);
	if (wait) { // the thread has run in between
		waits->dropped++;
		remove_wait(waits, wait);
	}
	if (waits->by_tid.count == WAITS_MAX) {
		waits->over_limit++;
		return;
	}
	const struct stack *stack = sample->stack;
	size_t size = sizeof(*wait) + stack->count * sizeof(*stack->frames);
	FOR_EACH(frame, stack->frames, stack->count)
		size += strlen(or_empty(frame->name)) + 1;
	wait = xmalloc(size);
	*wait = (struct wait){ .sample = *sample, .error = stack->error, .count = stack->count };
	char *name = (char *)(wait->frames + stack->count);
	for (size_t i = 0; i < stack->count; i++) {
		const struct stack_frame *frame = &stack->frames[i];
		wait->frames[i] =
			(struct stack_frame){ code_file_share(frame->file), frame->address, name };
		name = stpcpy(name, or_empty(frame->name)) + 1;
	}
	map_set(&waits->by_tid, sample->tid, (uintptr_t)wait);
}

static void write_wait(struct waits *waits, struct wait *wait, uint64_t end)
{
	if (end <= wait->sample.time)
		return;
	memcpy(waits->stack.frames, wait->frames, wait->count * sizeof(*wait->frames));
	waits->stack.count = wait->count;
	waits->stack.error = wait->error;
	wait->sample.stack = &waits->stack;
	sample_writer_add_wait(waits->writer, &wait->sample, end - wait->sample.time);
	waits->cut += wait->error != 0;
	wait->sample.time = end;
}

void waits_switch(struct waits *waits, uint32_t tid, bool is_leaving, uint64_t time)
{
	struct wait *wait = map_get_pointer(&waits->by_tid, tid);
	if (!wait)
		return;
	if (is_leaving && !wait->has_left) {
		wait->has_left = true;
		return;
	}
	if (is_leaving) // a second time, so the switch back to the thread was missed
		waits->dropped++;
	else
		write_wait(waits, wait, time);
	remove_wait(waits, wait);
}

void waits_flush(struct waits *waits, uint64_t time)
{
	FOR_EACH(slot, waits->by_tid.slots, waits->by_tid.capacity)
		if (slot->value)
			write_wait(waits, map_get_pointer(&waits->by_tid, slot->key), time);
}
