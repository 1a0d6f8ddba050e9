// What the process sources both read from /proc.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/file.h"

// /proc/PID/NAME as text that the caller frees. NULL if the process has gone.
char *procfs_text(uint32_t pid, const char *name);

struct process_times {
	uint64_t user_ns, system_ns, start_ns;
};

bool procfs_times(uint32_t pid, struct process_times *times);

// The length of the ticks that /proc counts time in.
uint64_t procfs_tick_ns(void);
