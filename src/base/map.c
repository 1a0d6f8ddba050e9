#include "base/map.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

void map_deinit(struct map *map)
{
	free(map->slots);
	*map = (struct map){ 0 };
}

void map_clear(struct map *map)
{
	if (map->count)
		memset(map->slots, 0, map->capacity * sizeof(*map->slots));
	map->count = 0;
}

static void grow(struct map *map)
{
	struct map old = *map;
	map->capacity = MAX(2 * old.capacity, 16);
	map->slots = xcalloc(map->capacity, sizeof(*map->slots));
	FOR_EACH(slot, old.slots, old.capacity)
		if (slot->value)
			*map_probe(map, slot->key) = *slot;
	free(old.slots);
}

void map_set(struct map *map, uint64_t key, uint64_t value)
{
	if (2 * map->count >= map->capacity)
		grow(map);
	struct map_slot *slot = map_probe(map, key);
	if (!slot->value)
		map->count++;
	*slot = (struct map_slot){ key, value };
}

void map_remove(struct map *map, uint64_t key)
{
	if (!map_get(map, key))
		return;
	struct map_slot *hole = map_probe(map, key);
	hole->value = 0;
	map->count--;

	// A search stops at a free slot, so the entries that follow the hole are inserted again.
	size_t last = map->capacity - 1;
	for (size_t at = ((size_t)(hole - map->slots) + 1) & last; map->slots[at].value;
	     at = (at + 1) & last) {
		struct map_slot moved = map->slots[at];
		map->slots[at].value = 0;
		*map_probe(map, moved.key) = moved;
	}
}

void map_free_pointers(struct map *map)
{
	FOR_EACH(slot, map->slots, map->capacity)
		free((void *)(uintptr_t)slot->value); // NOLINT(performance-no-int-to-ptr)
	map_deinit(map);
}
