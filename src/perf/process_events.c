#include "perf/process_events.h"

#include <linux/perf_event.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/loop.h"

enum {
	RING_SIZE = 256 << 10,
	MAX_TIDS = 64,
};

struct ring {
	int fd;
	uint32_t cpu;
	struct perf_event_mmap_page *control; // NULL for an event that writes into another's ring
	struct watch *watch;
};

struct perf_feed {
	struct timeline *timeline;
	uint32_t id;
	size_t page_size;
	struct ring *rings;
	size_t ring_count;
	struct buffer record;
};

static void take(struct perf_feed *feed, const struct ring *ring, uint64_t at, size_t size)
{
	const uint8_t *data = (const uint8_t *)ring->control + feed->page_size;
	size_t start = at % RING_SIZE, first = MIN(size, RING_SIZE - start);
	feed->record.size = 0;
	buffer_append(&feed->record, data + start, first);
	buffer_append(&feed->record, data, size - first);
}

void perf_feed_drain(struct perf_feed *feed)
{
	FOR_EACH(ring, feed->rings, feed->ring_count) {
		if (!ring->control)
			continue;
		// Acquire pairs with the kernel's publishing, and release lets it overwrite what
		// was read.
		uint64_t head = atomic_load_explicit((_Atomic uint64_t *)&ring->control->data_head,
						     memory_order_acquire);
		struct perf_event_header header;
		for (uint64_t at = ring->control->data_tail; at < head; at += header.size) {
			take(feed, ring, at, sizeof(header));
			memcpy(&header, feed->record.data, sizeof(header));
			if (header.size < sizeof(header) + sizeof(uint64_t))
				break;
			take(feed, ring, at, header.size);
			timeline_add_record(
				feed->timeline, feed->id, ring->cpu,
				load_u64(feed->record.data + header.size - 8, HOST_IS_BIG_ENDIAN),
				span_of(&feed->record));
		}
		atomic_store_explicit((_Atomic uint64_t *)&ring->control->data_tail, head,
				      memory_order_release);
	}
}

static void on_half_full(void *context, int events)
{
	struct perf_feed *feed = context;
	perf_feed_drain(feed);
	// That is how a watch tells of a hang-up: the threads have gone, and it would never rest.
	FOR_EACH(ring, feed->rings, events & UV_WRITABLE ? feed->ring_count : 0)
		watch_destroy(TAKE_PTR(ring->watch));
}

static int open_ring(struct perf_feed *feed, uv_loop_t *loop, int pid, uint32_t cpu, int shared_fd)
{
	struct perf_event_attr wanted = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(wanted),
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TIME,
		.inherit = pid > 0,
		.exclude_kernel = true,
		.mmap = true,
		.mmap2 = true,
		.comm = true,
		.comm_exec = true,
		.task = true,
		.sample_id_all = true,
		.use_clockid = true,
		.clockid = CLOCK_BOOTTIME,
	};
	int fd =
		(int)syscall(SYS_perf_event_open, &wanted, pid, (int)cpu, -1, PERF_FLAG_FD_CLOEXEC);
	if (fd < 0)
		return -errno;
	struct ring *ring = APPEND(feed->rings, feed->ring_count);
	*ring = (struct ring){ .fd = fd, .cpu = cpu };
	if (shared_fd >= 0)
		return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, shared_fd) < 0 ? -errno : shared_fd;
	void *memory =
		mmap(NULL, feed->page_size + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return -errno;
	ring->control = memory;
	// A thread's event hangs up when it exits, although its children's go on.
	if (pid < 0 && (ring->watch = watch_create(loop, fd, on_half_full, feed)))
		watch_set(ring->watch, UV_READABLE);
	return fd;
}

int perf_feed_create(struct perf_feed **out, uv_loop_t *loop, struct timeline *timeline,
		     const uint32_t *tids, size_t tid_count, timeline_handler *handle,
		     void *context, struct failure *err)
{
	if (tid_count > MAX_TIDS)
		return refuse(err, "it can follow %d of tids_to_trace at most", MAX_TIDS);
	struct perf_feed *feed = xmalloc(sizeof(*feed));
	*feed = (struct perf_feed){ .timeline = timeline,
				    .id = timeline_add_feed(timeline, handle, context),
				    .page_size = (size_t)sysconf(_SC_PAGESIZE) };
	int result = 0;
	// An offline CPU takes no event.
	for (uint32_t cpu = 0;
	     cpu < (uint32_t)sysconf(_SC_NPROCESSORS_CONF) && (result >= 0 || result == -ENODEV);
	     cpu++) {
		result = open_ring(feed, loop, tid_count ? (int)tids[0] : -1, cpu, -1);
		for (size_t i = 1; result >= 0 && i < tid_count; i++)
			result = open_ring(feed, loop, (int)tids[i], cpu, result);
	}
	if (feed->ring_count && (result >= 0 || result == -ENODEV)) {
		*out = feed;
		return 0;
	}
	perf_feed_destroy(feed);
	return fail(err, -result, "cannot follow mappings, which takes CONFIG_PERF_EVENTS");
}

void perf_feed_destroy(struct perf_feed *feed)
{
	if (!feed)
		return;
	FOR_EACH(ring, feed->rings, feed->ring_count) {
		watch_destroy(ring->watch);
		if (ring->control)
			munmap(ring->control, feed->page_size + RING_SIZE);
		close_fd(&ring->fd);
	}
	buffer_deinit(&feed->record);
	free(feed->rings);
	free(feed);
}
