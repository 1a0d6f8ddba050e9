// The names that a JIT compiler gives its code, in the lines "START SIZE NAME" of
// /tmp/perf-PID.map. The numbers are in hex, and a later line replaces an earlier one.
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/range_map.h"

enum {
	JIT_MAX_BYTES = 64 << 20, // of the file
	JIT_MAX_NAME = 512,
};

struct jit_names;

// NULL if the process has no such file. One that is not its user's or root's, that is a link, or
// that is older than the process, counts as none.
struct jit_names *jit_names_open(uint32_t pid);
// The same for a process that has exited. Its user and its /tmp are taken to be those of
// `ancestor`, which still runs. The file must not be older than `mapped_ns`, the time on
// CLOCK_REALTIME at which the code was mapped.
struct jit_names *jit_names_open_of_exited(uint32_t pid, uint32_t ancestor, uint64_t mapped_ns);
// Takes the descriptor.
struct jit_names *jit_names_create(int fd);
void jit_names_destroy(struct jit_names *names); // accepts NULL

// Reads the lines that have been added.
void jit_names_update(struct jit_names *names);
// NULL if there is none. The name lasts until the next update.
const char *jit_names_at(const struct jit_names *names, uint64_t address);
