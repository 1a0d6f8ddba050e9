// Works out the length of an x86 instruction, so that a probe is never put inside one.
#pragma once

#include <stdbool.h>

#include "base/span.h"

// The size of the instruction at the start of `code`, in 64-bit or in 32-bit mode. 0 if the
// instruction is unknown or cut short. Any bytes are safe input.
size_t x86_instruction_size(struct span code, bool is_64);
