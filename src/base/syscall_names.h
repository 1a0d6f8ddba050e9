// The names of the system calls of the machine that a trace came from.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A zeroed struct is ready.
struct syscall_names {
	bool is_loaded;
	const char *names[512];
};

// `machine` is as uname gives it, or NULL; the first that is given holds. NULL if unknown.
const char *syscall_name(struct syscall_names *table, const char *machine, uint64_t number);
