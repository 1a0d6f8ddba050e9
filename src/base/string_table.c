#include "base/string_table.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/hash.h"

void string_table_deinit(struct string_table *table)
{
	map_deinit(&table->numbers);
	buffer_deinit(&table->bytes);
	free(table->ends);
	*table = (struct string_table){ 0 };
}

struct span string_table_get(const struct string_table *table, size_t number)
{
	size_t start = number > 1 ? table->ends[number - 2] : 0;
	struct span stored = span_from(span_of(&table->bytes), start);
	stored.size = table->ends[number - 1] - start;
	return stored;
}

// Returns the string's number and its key, or 0 and the key that it would get.
static size_t look_up(const struct string_table *table, struct span string, uint64_t *key)
{
	for (*key = hash_bytes(0, string);; ++*key) {
		size_t number = (size_t)map_get(&table->numbers, *key);
		if (!number || span_equal(string_table_get(table, number), string))
			return number;
	}
}

size_t string_table_find(const struct string_table *table, struct span string)
{
	uint64_t key;
	return look_up(table, string, &key);
}

size_t string_table_add(struct string_table *table, struct span string)
{
	uint64_t key;
	size_t number = look_up(table, string, &key);
	if (number)
		return number;
	buffer_append(&table->bytes, string.data, string.size);
	*APPEND(table->ends, table->count) = table->bytes.size;
	map_set(&table->numbers, key, table->count);
	return table->count;
}

size_t string_table_add_up_to(struct string_table *table, struct span string, size_t limit)
{
	return table->count < limit ? string_table_add(table, string)
				    : string_table_find(table, string);
}
