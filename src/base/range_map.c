#include "base/range_map.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/span.h"

static void count_use(const struct range_map *map, const struct range *range, int change)
{
	if (map->count_use)
		map->count_use(range->value, change);
}

void range_map_clear(struct range_map *map)
{
	FOR_EACH(range, map->items, map->count)
		count_use(map, range, -1);
	free(TAKE_PTR(map->items));
	map->count = 0;
}

static size_t first_ending_after(const struct range_map *map, uint64_t address)
{
	size_t low = 0, high = map->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (map->items[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void range_map_set(struct range_map *map, struct range range)
{
	if (range.start >= range.end)
		return;
	size_t first = first_ending_after(map, range.start), end = first, count = 0;
	while (end < map->count && map->items[end].start < range.end)
		end++;
	// The new range replaces the items from `first` up to `end`. The outer two of those may
	// reach past it, and then leave a piece each.
	struct range pieces[3];
	if (first < end && map->items[first].start < range.start) {
		pieces[count] = map->items[first];
		pieces[count++].end = range.start;
	}
	pieces[count++] = range;
	if (first < end && map->items[end - 1].end > range.end) {
		pieces[count] = map->items[end - 1];
		pieces[count++].start = range.end;
	}
	FOR_EACH(piece, pieces, count)
		count_use(map, piece, 1);
	for (size_t i = first; i < end; i++)
		count_use(map, &map->items[i], -1);

	size_t later = map->count - end;
	while (map->count < first + count + later)
		(void)APPEND(map->items, map->count);
	memmove(map->items + first + count, map->items + end, later * sizeof(range));
	memcpy(map->items + first, pieces, count * sizeof(range));
	map->count = first + count + later;
}

const struct range *range_map_find(const struct range_map *map, uint64_t address)
{
	size_t at = first_ending_after(map, address);
	return at < map->count && map->items[at].start <= address ? &map->items[at] : NULL;
}
