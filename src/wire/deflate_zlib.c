#include <zlib.h>

#include "base/alloc.h"
#include "wire/deflate.h"
#include "wire/packed_table.h"

// A fast level, because compression takes CPU time from the system that is being traced.
enum {
	LEVEL = 2
};

const bool deflate_is_built_in = true;

bool deflate_append(struct buffer *out, struct span plain)
{
	uLongf size = compressBound(plain.size);
	if (compress2(buffer_reserve(out, size), &size, plain.data, plain.size, LEVEL) != Z_OK)
		return false;
	out->size += size;
	return true;
}

const uint8_t *packed_table_open(struct packed_table *table)
{
	if (table->unpacked)
		return table->unpacked;
	uLongf size = table->size;
	uint8_t *bytes = xmalloc(table->size);
	if (uncompress(bytes, &size, table->stored.data, table->stored.size) != Z_OK)
		abort(); // the table is our own, so memory has run out
	table->unpacked = bytes;
	return bytes;
}
