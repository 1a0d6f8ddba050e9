// The check that a producer's packet must pass before it goes into a trace. Any bytes are safe
// input.
#pragma once

#include <stdbool.h>

#include "base/span.h"

// Looks at the top-level fields of a packet that is given in pieces. It is refused if:
// - its last field does not end exactly at its end, and so could swallow what the service appends;
// - it has a field that only the service may write;
// - it has kernel data, and its producer is not trusted;
// - it is too large, at about 256 MiB.
bool packet_is_acceptable(const struct span *pieces, size_t count, bool is_trusted);
