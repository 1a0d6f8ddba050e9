// Tells whether a page can have been written with some formats, by the sizes of its records.
#pragma once

#include "base/map.h"
#include "ftrace/format/event_format.h"
#include "ftrace/format/page.h"

// `sizes` starts as a zeroed map.
void record_sizes_add(struct map *sizes, const struct event_format *format);
// False if a record of an added event is too short or too long for that event.
bool record_sizes_fit(const struct map *sizes, const struct page_layout *layout,
		      const uint8_t *page);
