// Counts, sizes and times as people read and write them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A short text. It is returned by value, so that several can be arguments of one printf.
struct phrase {
	char text[48];
};

struct phrase units_count(uint64_t count);		  // 1,234,567
struct phrase units_of(uint64_t count, const char *noun); // 1 event, 1,234 events
struct phrase units_bytes(uint64_t bytes);		  // 1.2 MiB
struct phrase units_time(uint64_t time_ms);		  // 5.0 s, 3 min 20 s, 2 h 5 min

// Parses a number, which may have a fraction, and a unit: ms, s, m, min, h or d. Without a unit the
// number is seconds. Rounds to the nearest millisecond. Returns false for anything else, and for a
// time below 1 ms.
bool units_parse_time(const char *text, uint64_t *time_ms);
