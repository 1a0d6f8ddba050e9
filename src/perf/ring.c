#include "perf/ring.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int perf_event_open(const struct perf_event_attr *attributes, int pid, uint32_t cpu, int leader_fd)
{
	long fd = syscall(SYS_perf_event_open, attributes, pid, (int)cpu, leader_fd,
			  PERF_FLAG_FD_CLOEXEC);
	return fd < 0 ? -errno : (int)fd;
}

// sysfs makes this folder anew, with another inode, whenever the CPU comes online. Reading an event
// would tell too, but would wake that CPU.
uint64_t perf_cpu_generation(uint32_t cpu)
{
	char path[64];
	struct stat status;
	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%u/topology", (unsigned)cpu);
	return stat(path, &status) < 0 ? 0 : status.st_ino;
}

static int map(struct perf_ring *ring, int fd, size_t size, int protection)
{
	size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
	size = MAX(size, page_size);
	struct perf_event_mmap_page *control =
		mmap(NULL, page_size + size, protection, MAP_SHARED, fd, 0);
	if (control == MAP_FAILED)
		return -errno;
	*ring = (struct perf_ring){ .control = control,
				    .data = (const uint8_t *)control + page_size,
				    .size = size,
				    .next = control->data_tail,
				    .head = control->data_tail };
	return 0;
}

int perf_ring_map(struct perf_ring *ring, int fd, size_t size)
{
	return map(ring, fd, size, PROT_READ | PROT_WRITE);
}

int perf_ring_map_overwriting(struct perf_ring *ring, int fd, size_t size)
{
	return map(ring, fd, size, PROT_READ);
}

void perf_ring_unmap(struct perf_ring *ring)
{
	if (ring->control)
		munmap(ring->control, (size_t)sysconf(_SC_PAGESIZE) + ring->size);
	buffer_deinit(&ring->joined);
	*ring = (struct perf_ring){ 0 };
}

// The acquire pairs with the kernel's publishing of records.
static uint64_t load_head(const struct perf_ring *ring)
{
	const __u64 *source = &ring->control->data_head;
#if __SIZEOF_LONG__ == 8
	return __atomic_load_n(source, __ATOMIC_ACQUIRE);
#else
	// A 32-bit machine may load 64 bits atomically only by writing, which the mapping can
	// forbid.
	uint64_t head;
	do {
		head = *(const volatile __u64 *)source;
		atomic_thread_fence(memory_order_acquire);
	} while (head != *(const volatile __u64 *)source);
	return head;
#endif
}

void perf_ring_refresh(struct perf_ring *ring, size_t record_size)
{
	if (!ring->control)
		return;
	uint64_t head = load_head(ring);
	if (head != ring->head)
		ring->was_full = head - ring->control->data_tail + record_size > ring->size;
	ring->head = head;
}

struct span perf_ring_peek(struct perf_ring *ring)
{
	if (ring->next >= ring->head)
		return NO_BYTES;
	// Records are aligned to 8 bytes, so a header never wraps.
	size_t start = (size_t)ring->next & (ring->size - 1), room = ring->size - start;
	size_t size = ((const struct perf_event_header *)(ring->data + start))->size;
	if (size < 2 * sizeof(uint64_t)) {
		ring->next = ring->head;
		return NO_BYTES;
	}
	if (size <= room)
		return (struct span){ ring->data + start, size };
	ring->joined.size = 0;
	buffer_append(&ring->joined, ring->data + start, room);
	buffer_append(&ring->joined, ring->data, size - room);
	return span_of(&ring->joined);
}

void perf_ring_release(const struct perf_ring *ring)
{
	if (ring->control)
		atomic_store_explicit((_Atomic uint64_t *)&ring->control->data_tail, ring->next,
				      memory_order_release);
}

// Here data_head counts down from 0, and is where the newest record begins.
bool perf_ring_take_newest(struct perf_ring *ring, struct buffer *records)
{
	if (!ring->control)
		return true;
	uint64_t head = load_head(ring), written = ring->head - head;
	size_t start = (size_t)head & (ring->size - 1), size = (size_t)MIN(written, ring->size);
	size_t first = MIN(size, ring->size - start), at = records->size;
	buffer_append(records, ring->data + start, first);
	buffer_append(records, ring->data, size - first);
	ring->head = head;
	// The copy ends with the oldest records. The kernel may have overwritten those meanwhile,
	// and may be writing a record that data_head does not show yet.
	uint64_t unsafe = head - load_head(ring) + (written > ring->size / 2 ? ring->size / 16 : 0);
	size_t end = at + MIN(size, ring->size - (size_t)MIN(unsafe, ring->size)), begin = at;
	while (at + sizeof(struct perf_event_header) <= end) {
		size_t length = ((const struct perf_event_header *)(records->data + at))->size;
		if (length < 2 * sizeof(uint64_t) || at + length > end)
			break;
		at += length;
	}
	records->size = at;
	return at - begin == written;
}
