// The text of `traceferry explain`.
#pragma once

#include "analysis/explanation.h"

// `top` limits each list.
void explanation_write_text(const struct explanation *explanation, size_t top, struct buffer *out);
