// Facts about the system that we run on.
#pragma once

#include <stdbool.h>

// The kernel's random id of this boot, for the caller to free. NULL if /proc does not show it.
char *system_boot_id(void);

// True inside a PID namespace other than the initial one. There, /proc and the kernel's trace give
// the same process different ids.
bool system_is_in_pid_namespace(void);

bool system_is_android(void);
// An Android system property, for the caller to free. NULL if it is unset, or this is not Android.
char *system_android_property(const char *name);
