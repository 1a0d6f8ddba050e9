// The constant strings that events point at, from tracefs's printk_formats.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/span.h"

enum {
	PRINTK_FORMATS_MAX_STRING = 4096
};

// A zeroed struct knows no strings.
struct printk_formats {
	// From an address to (offset in `text` + 1) << 32 | size, which is never 0.
	struct map places;
	struct buffer text;
};

// Adds the lines of the file. Lines that make no sense are skipped.
void printk_formats_parse(struct printk_formats *strings, const char *text);
void printk_formats_deinit(struct printk_formats *strings);

// Returns NULL data if the address is unknown. The string has no NUL, and PAGE_SLACK readable bytes
// follow it.
static inline struct span printk_formats_find(const struct printk_formats *strings,
					      uint64_t address)
{
	uint64_t place = map_get(&strings->places, address);
	if (!place)
		return (struct span){ 0 };
	return (struct span){ strings->text.data + (place >> 32) - 1, (uint32_t)place };
}
