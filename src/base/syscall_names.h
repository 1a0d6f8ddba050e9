// The names of the system calls of the machine that a trace came from. The table behind this covers
// five architectures, so only the readers of traces link it; base/syscalls.h serves the daemon.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A zeroed struct is ready.
struct syscall_names {
	bool is_loaded;
	const char *names[512];
};

// Returns the call's name, or NULL if it is unknown. `machine` is as `uname -m` prints it, or NULL
// while that is not known. The first machine that is given holds for all later calls.
const char *syscall_name(struct syscall_names *table, const char *machine, uint64_t number);
