// The names and numbers of system calls: those of the running kernel, and those of the
// machine that a trace came from. Both are columns of one generated table.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	SYSCALLS_MAX = 512
};

// Takes "sys_read", "read", or a number for calls newer than the build's headers. -1 if unknown.
int32_t syscall_number(const char *name);

// True for the common calls whose result is a new descriptor.
bool syscall_returns_descriptor(uint64_t number);

// The names of one machine's system calls, by number. A zeroed struct is ready for use.
struct syscall_names {
	bool is_loaded;
	const char *names[2][SYSCALLS_MAX]; // the second is for 32-bit programs
};

// Returns NULL if the machine or the number is unknown. `machine` is as uname gives it, or NULL.
// The first call that names a machine fills `table`, and later calls ignore `machine`.
const char *syscall_name(struct syscall_names *table, const char *machine, bool is_32_bit,
			 uint64_t number);
