// A hash map from 64-bit keys to non-zero 64-bit values. A zeroed struct is an empty map.
// It uses open addressing with linear probing, and is at most half full.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map_slot {
	uint64_t key;
	uint64_t value; // 0 in a free slot
};

struct map {
	struct map_slot *slots;
	size_t count, capacity; // the capacity is 0 or a power of two
};

void map_deinit(struct map *map);
// Frees every value of a map of pointers, and then the map.
void map_free_pointers(struct map *map);

// Empties the map and keeps its memory.
void map_clear(struct map *map);

// Adds the key or replaces its value. `value` must not be 0.
void map_set(struct map *map, uint64_t key, uint64_t value);
void map_remove(struct map *map, uint64_t key);

// The slot at which the search for a key starts.
static inline size_t map_first_slot(const struct map *map, uint64_t key)
{
	return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (map->capacity - 1);
}

// The key's slot, or the free one where it would go. The map must have a capacity.
static inline struct map_slot *map_probe(const struct map *map, uint64_t key)
{
	size_t at = map_first_slot(map, key);
	while (map->slots[at].value && map->slots[at].key != key)
		at = (at + 1) & (map->capacity - 1);
	return &map->slots[at];
}

// Returns 0 if the key is absent.
static inline uint64_t map_get(const struct map *map, uint64_t key)
{
	return map->count ? map_probe(map, key)->value : 0;
}

// For a map whose values are pointers.
static inline void *map_get_pointer(const struct map *map, uint64_t key)
{
	return (void *)(uintptr_t)map_get(map, key); // NOLINT(performance-no-int-to-ptr)
}
