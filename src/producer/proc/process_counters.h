// Each process's memory, CPU time and open files, as the contents of a ProcessStats message.
// A value is written only when it differs from the last one written.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "data_source.pb-c.h"

// Zero it, and set the config.
struct process_counters {
	const Pb__ProcessStatsConfig *config;
	struct map written;    // by process and counter; clear it to have everything written again
	struct buffer entries; // not yet in the trace; the owner empties it
};

void process_counters_deinit(struct process_counters *counters);

// False if the process has nothing to count: it is gone, or a kernel thread.
bool process_counters_poll(struct process_counters *counters, uint32_t pid);

// Both do nothing unless the config asks for descriptors.
void process_counters_add_descriptors(struct process_counters *counters, uint32_t pid);
void process_counters_add_new_descriptor(struct process_counters *counters, uint32_t pid,
					 uint32_t fd);
