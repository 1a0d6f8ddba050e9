#include "wire/deflate.h"
#include "wire/packed_table.h"

const bool deflate_is_built_in = false;

bool deflate_append(struct buffer *out, struct span plain)
{
	(void)out;
	(void)plain;
	return false;
}

// Without zlib, the build stores the tables as they are.
const uint8_t *packed_table_open(struct packed_table *table)
{
	return table->stored.data;
}
