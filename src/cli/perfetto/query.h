// The output of `perfetto --query`.
#pragma once

#include <stdbool.h>

#include "base/span.h"

// Prints a TracingServiceState in Perfetto's columns. With `is_long`, no list of categories is cut.
void perfetto_query_print(struct span state, bool is_long);
