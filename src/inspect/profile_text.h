// A profile for a terminal, and as the folded stacks that flame graph tools take.
#pragma once

#include "analysis/profiles.h"

// The `top` hottest functions by own and by total weight, and the call tree.
void profile_write_text(const struct profile *profile, size_t top, struct buffer *out);
// Lines of "process;outermost;...;innermost COUNT". The count is of samples, or for waits of
// microseconds.
void profile_write_folded(const struct profile *profile, struct buffer *out);
