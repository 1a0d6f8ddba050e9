// Works out the length of an x86 instruction, so that a probe is never put inside one, and where
// the instruction leads.
#pragma once

#include "base/span.h"
#include "probe/instruction.h"

// The instruction at the start of `code`, which is at `address`, in 64-bit or in 32-bit mode. Any
// bytes are safe input.
struct instruction x86_decode(struct span code, bool is_64, uint64_t address);
