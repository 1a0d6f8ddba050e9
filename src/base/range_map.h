// Maps ranges of addresses to values. A new range replaces whatever it overlaps. A zeroed struct is
// an empty map.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct range {
	uint64_t start, end;
	uintptr_t value;
};

struct range_map {
	struct range *items; // sorted; no two overlap
	size_t count;
	// Called with 1 or -1 whenever a value gains or loses a range. May be NULL.
	void (*count_use)(uintptr_t value, int change);
};

// Leaves an empty map with the same `count_use`.
void range_map_clear(struct range_map *map);
void range_map_set(struct range_map *map, struct range range);
// NULL if no range has the address.
const struct range *range_map_find(const struct range_map *map, uint64_t address);
