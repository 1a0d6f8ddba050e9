// System call numbers of the architecture that this program was built for.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Takes "sys_read", "read", or a number for calls newer than the build's headers. -1 if unknown.
int32_t syscall_number(const char *name);

// True for the common calls whose result is a new descriptor.
bool syscall_returns_descriptor(uint64_t number);
