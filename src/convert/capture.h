// Converts a capture: a folder that mirrors tracefs, with the pages that were read from it.
#pragma once

#include "reader/conversion.h"

// Fails only if nothing can be converted; lesser damage is logged, and marks the conversion.
int capture_convert(struct conversion *conversion, const char *folder, struct failure *err);
