// Unpredictable bytes.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Never blocks and never fails, even early in boot or without /dev.
void random_fill(void *out, size_t size);
// Makes a version 4 UUID, as its most and least significant halves.
void random_uuid(uint64_t *msb, uint64_t *lsb);
