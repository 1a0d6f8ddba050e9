// A large generated table. A build with zlib stores it deflated, and unpacks it at its first use.
#pragma once

#include "base/span.h"
#include "version.h"

struct packed_table {
	struct span stored;
	size_t size;		 // once it is unpacked
	const uint8_t *unpacked; // NULL before the first use
};

// Returns the table's bytes, which last as long as the program.
const uint8_t *packed_table_open(struct packed_table *table);

// Returns the next of a table's NUL-terminated names, and moves *cursor past it.
static inline const char *packed_take_name(const char **cursor)
{
	const char *name = *cursor;
	*cursor += strlen(name) + 1;
	return name;
}
