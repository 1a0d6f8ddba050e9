// A binary min-heap, for merging sources by time. entries[0] is the earliest entry. The items are
// borrowed. A zeroed struct is empty.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/alloc.h"

struct heap_entry {
	uint64_t time;
	uint64_t order; // decides between equal times
	void *item;
};

struct heap {
	struct heap_entry *entries;
	size_t count, capacity;
};

static inline void heap_deinit(struct heap *heap)
{
	free(heap->entries);
}

static inline bool heap_is_before(const struct heap_entry *a, const struct heap_entry *b)
{
	return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static inline void heap_push(struct heap *heap, struct heap_entry entry)
{
	if (heap->count == heap->capacity) {
		heap->capacity = 2 * heap->capacity + 16;
		heap->entries = xrealloc(heap->entries, heap->capacity * sizeof(entry));
	}
	size_t at = heap->count++;
	while (at) {
		size_t parent = (at - 1) / 2;
		if (!heap_is_before(&entry, &heap->entries[parent]))
			break;
		heap->entries[at] = heap->entries[parent];
		at = parent;
	}
	heap->entries[at] = entry;
}

// Gives the first entry a new time, and moves it to its place. The heap must not be empty.
static inline void heap_delay_first(struct heap *heap, uint64_t time)
{
	struct heap_entry *entries = heap->entries, moved = entries[0];
	moved.time = time;
	size_t at = 0;
	for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
		if (child + 1 < heap->count && heap_is_before(&entries[child + 1], &entries[child]))
			child++;
		if (!heap_is_before(&entries[child], &moved))
			break;
		entries[at] = entries[child];
	}
	entries[at] = moved;
}

// The earliest time of all entries but the first, or UINT64_MAX if there are no others.
static inline uint64_t heap_second_time(const struct heap *heap)
{
	uint64_t time = UINT64_MAX;
	for (size_t child = 1; child <= 2 && child < heap->count; child++)
		time = MIN(time, heap->entries[child].time);
	return time;
}

// Removes the first entry. The heap must not be empty.
static inline void heap_pop(struct heap *heap)
{
	heap->entries[0] = heap->entries[--heap->count];
	heap_delay_first(heap, heap->entries[0].time);
}
