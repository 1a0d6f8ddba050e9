// Small readers of /proc that the data sources in this folder share.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/file.h"

// /proc/PID/NAME as text that the caller frees. NULL if the process has gone.
char *procfs_text(uint32_t pid, const char *name);

struct process_times {
	uint64_t user_ns, system_ns; // CPU time
	uint64_t start_ns;	     // since boot
};

// Reads /proc/PID/stat. False if the process has gone.
bool procfs_times(uint32_t pid, struct process_times *times);

// The length of a clock tick, the unit in which /proc counts time.
uint64_t procfs_tick_ns(void);
