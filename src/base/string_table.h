// Numbers distinct byte strings from 1 up, in the order in which they are added. Strings are
// compared whole, so two that differ never share a number. A zeroed struct is an empty table.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/span.h"

struct string_table {
	// From a string's hash to its number. If another string has that key, the next free key is
	// used.
	struct map numbers;
	struct buffer bytes; // all strings, one after the other
	size_t *ends;	     // where each string ends in `bytes`
	size_t count;
};

void string_table_deinit(struct string_table *table);

// Valid until the table changes.
struct span string_table_get(const struct string_table *table, size_t number);
// The string's number, or 0 if it is not in the table.
size_t string_table_find(const struct string_table *table, struct span string);
// The string's number. If the string is new, the table copies it, and its number is the new
// `count`.
size_t string_table_add(struct string_table *table, struct span string);
// The same, but gives 0 for a new string once the table has `limit`.
size_t string_table_add_up_to(struct string_table *table, struct span string, size_t limit);
