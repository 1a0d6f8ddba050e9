// The ring buffer of a perf event.
//
//   control                    control + a page
//   | perf_event_mmap_page ... | `size` bytes of records                         |
//                                      ^ data_tail (ours)   ^ data_head (the kernel's)
//
// Both positions only grow, and are taken modulo the size. A record can wrap around the end.
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"

// A zeroed struct is not mapped, and has no records.
struct perf_ring {
	struct perf_event_mmap_page *control;
	const uint8_t *data;
	size_t size;	      // a power of two
	uint64_t next, head;  // the records between these are there to be read
	bool was_full;	      // when it last had new records
	struct buffer joined; // a record that wraps around the end
};

// The system call. Returns a descriptor or a negative errno. A `pid` of -1 means all threads.
int perf_event_open(const struct perf_event_attr *attributes, int pid, uint32_t cpu, int leader_fd);
// Changes whenever the CPU goes offline or comes online, which ends or allows its events. It is 0
// while the CPU is offline.
uint64_t perf_cpu_generation(uint32_t cpu);

// Returns 0 or a negative errno. A child of fork must map a ring anew, and goes on at its tail.
int perf_ring_map(struct perf_ring *ring, int fd, size_t size);
// For an event with write_backward. The kernel then overwrites the oldest records, and
// perf_ring_take_newest is the only way to read them.
int perf_ring_map_overwriting(struct perf_ring *ring, int fd, size_t size);
void perf_ring_unmap(struct perf_ring *ring);

// Looks for new records. The ring is full if it has no room for one of `record_size`.
void perf_ring_refresh(struct perf_ring *ring, size_t record_size);
// The next record, which has at least 16 bytes and lasts until the next call, or else no bytes.
struct span perf_ring_peek(struct perf_ring *ring);
// Lets the kernel overwrite what is before `next`.
void perf_ring_release(const struct perf_ring *ring);
// Appends the records since the last call, the newest first. False if older ones were overwritten.
bool perf_ring_take_newest(struct perf_ring *ring, struct buffer *records);
