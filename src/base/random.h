// Unpredictable bytes.
#pragma once

#include <stddef.h>

// Never blocks and never fails, even early in boot or without /dev.
void random_fill(void *out, size_t size);
