// Fast hashes for tables. Input can be made to collide, so equal hashes do not prove equal
// contents: use base/string_table.h where that matters.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/bytes.h"
#include "base/span.h"

// These two fold more data into `hash`. Pass 0 to start a new hash.
static inline uint64_t hash_mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

static inline uint64_t hash_bytes(uint64_t hash, struct span bytes)
{
	hash = hash_mix(hash, bytes.size);
	for (size_t at = 0; at < bytes.size; at += 8) {
		uint64_t word = 0;
		if (bytes.size - at >= 8)
			memcpy(&word, (const char *)bytes.data + at, 8);
		else
			for (size_t i = at; i < bytes.size; i++)
				word = word << 8 | ((const uint8_t *)bytes.data)[i];
		hash = hash_mix(hash, word);
	}
	return hash;
}
