// Each process's memory, CPU time and open files, as the contents of a ProcessStats message.
// A value is written only when it differs from the last one written.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "data_source.pb-c.h"

// To initialize, zero the struct and set the config, which is borrowed.
struct process_counters {
	const Pb__ProcessStatsConfig *config;
	// The latest value of each counter of each process. Clear it to have all written again.
	struct map written;
	struct buffer entries; // the fields that are not in the trace yet; the owner empties it
};

void process_counters_deinit(struct process_counters *counters);

// Appends the process's counters that have changed. False if there was nothing to read: the process
// has gone, or it is a kernel thread and the config does not ask for CPU time.
bool process_counters_poll(struct process_counters *counters, uint32_t pid);

// The first appends the process's descriptors that have not been written yet. The second appends
// one that has just been opened, even if its number was written before. Both do nothing unless the
// config asks for descriptors.
void process_counters_add_descriptors(struct process_counters *counters, uint32_t pid);
void process_counters_add_new_descriptor(struct process_counters *counters, uint32_t pid,
					 uint32_t fd);
