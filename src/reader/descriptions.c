#include "reader/descriptions.h"

enum {
	MAX_DESCRIPTIONS = 1 << 21,
	MAX_NAME_BYTES = 64 << 20,
};

void descriptions_deinit(struct descriptions *all)
{
	free(all->items);
	buffer_deinit(&all->names);
}

static void fill_in(struct threads *threads, const struct description *description,
		    struct span name)
{
	if (description->kind != DESCRIBES_PROCESS) {
		threads_fill_in(threads, description->tid, description->pid, name);
		return;
	}
	const struct thread *leader = threads_find(threads, description->tid);
	if (leader && !leader->process_name)
		threads_name_process(threads, description->tid, name);
}

void descriptions_add(struct descriptions *all, struct threads *threads,
		      struct description description, struct span name, bool is_timed)
{
	if (!is_timed || all->has_begun || all->count == MAX_DESCRIPTIONS ||
	    all->names.size > MAX_NAME_BYTES) {
		fill_in(threads, &description, name);
		return;
	}
	description.order = (uint32_t)all->count;
	description.name_offset = (uint32_t)all->names.size;
	description.name_size = (uint8_t)MIN(name.size, UINT8_MAX);
	buffer_append(&all->names, name.data, description.name_size);
	*APPEND(all->items, all->count) = description;
}

static struct span name_of(const struct descriptions *all, const struct description *description)
{
	if (!description->name_size)
		return NO_BYTES;
	return (struct span){ all->names.data + description->name_offset, description->name_size };
}

static int by_time(const void *a, const void *b)
{
	const struct description *left = a, *right = b;
	if (left->time != right->time)
		return left->time < right->time ? -1 : 1;
	return left->order < right->order ? -1 : 1;
}

static void apply(struct threads *threads, const struct description *description, struct span name)
{
	struct thread *thread = threads_find(threads, description->tid);
	if (!thread)
		return;
	if (description->kind == DESCRIBES_END) {
		thread = threads_add(threads, thread->tid, 0);
		if (thread)
			thread->is_newborn = true;
		return;
	}
	thread->was_described = true;
	threads_set_process(threads, thread, description->pid);
	if (description->kind == DESCRIBES_THREAD) {
		thread_describe_name(thread, name);
	} else if (description->kind == DESCRIBES_PROCESS) {
		threads_name_process(threads, description->tid, name);
	} else if (description->kind == DESCRIBES_RENAME) {
		// `convert` gives the names that the kernel had saved in this form, before any
		// event.
		threads->has_renames |= thread->was_seen;
		thread_rename(thread, name);
	} else {
		thread->is_32_bit = description->kind == DESCRIBES_32_BIT;
	}
}

void descriptions_apply(struct descriptions *all, struct threads *threads, uint64_t time,
			uint64_t offset)
{
	if (!all->has_begun && all->count) {
		qsort(all->items, all->count, sizeof(*all->items), by_time);
		FOR_EACH(description, all->items, all->count)
			fill_in(threads, description, name_of(all, description));
	}
	all->has_begun = true;
	for (all->next_time = UINT64_MAX; all->applied < all->count; all->applied++) {
		const struct description *description = &all->items[all->applied];
		// A description without a time stays before all events.
		uint64_t due = description->time ? description->time + offset : 0;
		if (due > time) {
			all->next_time = due;
			return;
		}
		apply(threads, description, name_of(all, description));
	}
}
