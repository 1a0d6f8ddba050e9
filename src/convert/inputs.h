// Tells each input's kind by its content, and converts them all.
#pragma once

#include "reader/conversion.h"

// Set the conversion's options and consumer, and zero the rest. "-" is standard input. Fails if any
// input cannot be converted at all.
int inputs_convert(struct conversion *conversion, char *const *paths, size_t count,
		   struct failure *err);
