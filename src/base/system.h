// Facts about the system that we run on.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/utsname.h>

// As uname, but with the kernel's true machine and release, also under linux32. False on failure.
bool system_uname(struct utsname *system);

// The kernel's random id of this boot, for the caller to free. NULL if /proc does not show it.
char *system_boot_id(void);

// True inside a PID namespace other than the initial one. There, /proc and the kernel's trace give
// the same process different ids.
bool system_is_in_pid_namespace(void);

bool system_kernel_is_at_least(unsigned long major, unsigned long minor);

// One more than the highest number that a CPU can have, and the number of CPUs that are online.
// Both are at least 1. Use these in place of sysconf, which on musl counts only the CPUs that the
// calling thread may run on.
uint32_t system_cpu_count(void);
uint32_t system_online_cpu_count(void);

// The memory that this process can use: the machine's, or the lowest limit of its cgroup and that
// cgroup's ancestors. The kernel's ring buffers are charged to no cgroup, so this does not bound
// them.
uint64_t system_memory_bytes(void);

// Sets the nice value of each thread of a process. Returns 0 or a negative errno.
int system_set_nice(pid_t pid, int nice);

#define SYSTEM_LOGD_SOCKET "/dev/socket/logdr" // where Android's log is read

bool system_is_android(void);
// An Android system property, for the caller to free. NULL if it is unset, or this is not Android.
char *system_android_property(const char *name);
