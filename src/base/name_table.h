// A generated, sorted table from names to numbers.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct name_table_entry {
	uint32_t name; // offset into the table's names
	int32_t number;
};

struct name_table {
	const char *names;
	const struct name_table_entry *entries;
	size_t count;
};

// Returns the name's number, or -1 if the table lacks the name.
static inline int32_t name_table_find(const struct name_table *table, const char *name)
{
	for (size_t low = 0, high = table->count; low < high;) {
		size_t middle = low + (high - low) / 2;
		int order = strcmp(name, table->names + table->entries[middle].name);
		if (order == 0)
			return table->entries[middle].number;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return -1;
}
