// The constant strings that events point at, from tracefs's printk_formats.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "wire/sink.h"

enum {
	PRINTK_FORMATS_MAX_STRING = 4096
};

// A zeroed struct knows no strings.
struct printk_formats {
	struct map places; // address to (offset + 1) << 32 | size
	struct buffer text;
};

// Adds the lines of the file. Lines that make no sense are skipped.
void printk_formats_parse(struct printk_formats *strings, const char *text);
void printk_formats_deinit(struct printk_formats *strings);

// The data is NULL if the address is unknown. PAGE_SLACK readable bytes follow it.
static inline struct span printk_formats_find(const struct printk_formats *strings,
					      uint64_t address)
{
	uint64_t place = map_get(&strings->places, address);
	if (!place)
		return (struct span){ 0 };
	return (struct span){ strings->text.data + (place >> 32) - 1, (uint32_t)place };
}
