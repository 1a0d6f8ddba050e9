// A function of the kernel, and whose code it is.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	KALLSYMS_MAX_NAME = 512
};

struct kernel_symbol {
	uint64_t address;
	char name[KALLSYMS_MAX_NAME + 1];
};

enum kallsyms_owner {
	KALLSYMS_KERNEL,
	KALLSYMS_MODULE,
	KALLSYMS_GENERATED, // BPF programs and trampolines
	KALLSYMS_OWNERS
};

// Is called before the table answers for an address outside of the kernel's own code, since such
// code comes and goes. `owner` is that of the function that the table has there, or
// KALLSYMS_OWNERS. Returns true if it has called kallsyms_replace.
typedef bool kallsyms_refresher(void *context, enum kallsyms_owner owner);
