// What a producer's packet must pass before it goes into a trace.
#pragma once

#include <stdbool.h>

#include "base/span.h"

// True if its top-level fields end exactly at its end, so that what the service appends stands
// apart, and none of them is one that only the service may write, or is kernel data from a
// producer that is not trusted.
bool packet_is_acceptable(const struct span *pieces, size_t count, bool is_trusted);
