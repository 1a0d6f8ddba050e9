// The functions that a program calls in other files, through the stubs of its procedure linkage
// table.
#pragma once

#include "probe/target.h"

// True if a stub is at that address. `*name` is then its function, or NULL if that is not known.
bool import_of_stub(struct target *target, uint64_t address, const char **name);
// The function of that word in the global offset table, or NULL.
const char *import_of_slot(struct target *target, uint64_t slot);
// The address of a function's stub, or 0.
uint64_t import_stub_of(struct target *target, const char *name);
// The addresses, in order, whose bytes are an x86-64 call of the function without a stub. The
// target keeps the answer for one function.
const uint64_t *import_calls_of(struct target *target, const char *name, size_t *count);

// True if nothing looks at the return address of this function of the C library while it runs.
bool import_is_harmless(struct target *target, const char *name);
