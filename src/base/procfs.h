// Small readers of what /proc says about a process.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/file.h"

// /proc/PID/NAME as text that the caller frees. NULL if the process has gone.
char *procfs_text(uint32_t pid, const char *name);

struct process_times {
	uint64_t user_ns, system_ns; // CPU time
	uint64_t start_ns;	     // since boot, as our time namespace has it
};

// Reads /proc/PID/stat. False if the process has gone.
bool procfs_times(uint32_t pid, struct process_times *times);

// The id of the thread's process. 0 if it has gone.
uint32_t procfs_process_of(uint32_t tid);

// Sets whether the thread runs a 32-bit program. False if it has gone, or has no program.
bool procfs_is_32_bit(uint32_t tid, bool *is_32_bit);

// The length of a clock tick, the unit in which /proc counts time.
uint64_t procfs_tick_ns(void);
