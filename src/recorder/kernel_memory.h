// Works out how much of the kernel's memory a config's ftrace sources will take.
#pragma once

#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"

// The CPUs that get a buffer: the online ones, or those that a saved folder lists. `fs` may be
// NULL, which counts as one CPU.
uint32_t kernel_memory_cpus(const struct tracefs *fs);
// The ring buffers of the sources and their triggers. A preserved buffer is not ours, and counts
// for nothing.
uint64_t kernel_memory_bytes(const struct trace_config *config, const struct tracefs *fs);
