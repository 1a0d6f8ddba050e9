// Makes a trace file that a crash or a power cut has left unfinished fit to be read.
#pragma once

#include <stdint.h>

// Truncates the file after its last whole packet. If any is left, appends one that says that the
// file was cut. Sets *size to the new size. `fd` must be open for reading and writing. Returns 0 or
// a negative errno.
int crash_repair(int fd, uint64_t *size);
