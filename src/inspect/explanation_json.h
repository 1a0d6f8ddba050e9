// The JSON of `traceferry explain`.
#pragma once

#include "analysis/explanation.h"

void explanation_write_json(const struct explanation *explanation, struct buffer *out);
