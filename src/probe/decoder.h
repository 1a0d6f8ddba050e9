// Decodes the instructions of each architecture in machine.c, as far as placing probes needs.
#pragma once

#include "base/span.h"
#include "probe/instruction.h"
#include "probe/machine.h"

// `code` starts with the instruction, which is at `address`. Any bytes are safe input, and
// `machine` may be NULL. Arm's Thumb code is not understood.
struct instruction decode_instruction(const struct probe_machine *machine, struct span code,
				      uint64_t address);
// The word of the global offset table that a stub of the procedure linkage table jumps through. 0
// if that is not known.
uint64_t decode_stub(const struct probe_machine *machine, struct span code, uint64_t address);
