#include "perf/process_events.h"

#include <linux/perf_event.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/loop.h"
#include "base/system.h"

enum {
	RING_SIZE = 256 << 10,
	SMALL_RECORD_BYTES = 512, // a mapping's, with a path of usual length
	MAX_TIDS = 64,
};

// One perf event. With several threads to follow, those of one CPU share the first one's ring.
//
//   control                    control + page_size
//   | perf_event_mmap_page ... | RING_SIZE bytes of records                      |
//                                      ^ data_tail (ours)   ^ data_head (the kernel's)
//
// Both positions only grow, and are taken modulo RING_SIZE. A record can wrap around the end. Each
// starts with a perf_event_header and, because of sample_id_all, ends with its time.
struct ring {
	int fd;
	uint32_t cpu;
	struct perf_event_mmap_page *control; // NULL for an event that writes into another's ring
	struct watch *watch;
	bool was_full; // when it last had records
};

struct process_events {
	void (*on_record)(void *context, uint32_t cpu, uint64_t time, struct span record);
	void *context;
	size_t page_size;
	struct ring *rings;
	size_t ring_count;
	struct buffer record; // the one being read, in one piece
};

static void copy_record(struct process_events *events, const struct ring *ring, uint64_t at,
			size_t size)
{
	const uint8_t *data = (const uint8_t *)ring->control + events->page_size;
	size_t start = at % RING_SIZE, first = MIN(size, RING_SIZE - start);
	events->record.size = 0;
	buffer_append(&events->record, data + start, first);
	buffer_append(&events->record, data, size - first);
}

void process_events_drain(struct process_events *events)
{
	FOR_EACH(ring, events->rings, events->ring_count) {
		if (!ring->control)
			continue;
		// The acquire pairs with the kernel's publishing of records. The release below
		// lets the kernel overwrite them only after they have been copied.
		uint64_t head = atomic_load_explicit((_Atomic uint64_t *)&ring->control->data_head,
						     memory_order_acquire);
		uint64_t used = head - ring->control->data_tail;
		if (used)
			ring->was_full = used + SMALL_RECORD_BYTES > RING_SIZE;
		struct perf_event_header header;
		for (uint64_t at = ring->control->data_tail; at < head; at += header.size) {
			copy_record(events, ring, at, sizeof(header));
			memcpy(&header, events->record.data, sizeof(header));
			if (header.size < sizeof(header) + sizeof(uint64_t))
				break;
			copy_record(events, ring, at, header.size);
			uint64_t time = load_u64(events->record.data + header.size - sizeof(time),
						 HOST_IS_BIG_ENDIAN);
			events->on_record(events->context, ring->cpu, time,
					  span_of(&events->record));
		}
		atomic_store_explicit((_Atomic uint64_t *)&ring->control->data_tail, head,
				      memory_order_release);
	}
}

bool process_events_may_have_lost(const struct process_events *events)
{
	FOR_EACH(ring, events->rings, events->ring_count)
		if (ring->was_full)
			return true;
	return false;
}

static void on_half_full(void *context, int ready)
{
	struct process_events *events = context;
	process_events_drain(events);
	// A watch reports a hang-up as writable too. The descriptor then stays ready for ever, so
	// watching it any longer would keep the loop busy.
	if (ready & UV_WRITABLE)
		FOR_EACH(ring, events->rings, events->ring_count)
			watch_destroy(TAKE_PTR(ring->watch));
}

// Opens an event for one thread, or if `pid` is -1 for all. It writes into the ring of `shared_fd`,
// or if that is -1, into a new one. Returns the descriptor that has the ring, or a negative errno.
static int open_ring(struct process_events *events, uv_loop_t *loop, int pid, uint32_t cpu,
		     int shared_fd)
{
	struct perf_event_attr attributes = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attributes),
		.config = PERF_COUNT_SW_DUMMY, // counts nothing, and gives only the records below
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
	int fd = (int)syscall(SYS_perf_event_open, &attributes, pid, (int)cpu, -1,
			      PERF_FLAG_FD_CLOEXEC);
	if (fd < 0)
		return -errno;
	struct ring *ring = APPEND(events->rings, events->ring_count);
	*ring = (struct ring){ .fd = fd, .cpu = cpu };
	if (shared_fd >= 0)
		return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, shared_fd) < 0 ? -errno : shared_fd;
	void *memory = mmap(NULL, events->page_size + RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
			    fd, 0);
	if (memory == MAP_FAILED)
		return -errno;
	ring->control = memory;
	// One thread's event hangs up when that thread exits, although its children go on writing.
	// So only an event for all threads is watched.
	if (pid < 0)
		ring->watch = watch_create(loop, fd, on_half_full, events);
	if (ring->watch)
		watch_set(ring->watch, UV_READABLE);
	return fd;
}

// Returns a negative errno on failure.
static int open_cpu(struct process_events *events, const struct process_events_options *options,
		    uint32_t cpu)
{
	if (!options->tid_count)
		return open_ring(events, options->loop, -1, cpu, -1);
	int ring_fd = -1;
	FOR_EACH(tid, options->tids, options->tid_count) {
		ring_fd = open_ring(events, options->loop, (int)*tid, cpu, ring_fd);
		if (ring_fd < 0)
			break;
	}
	return ring_fd;
}

int process_events_create(struct process_events **out, const struct process_events_options *options,
			  struct failure *err)
{
	if (options->tid_count > MAX_TIDS)
		return refuse(err, "it can follow %d of tids_to_trace at most", MAX_TIDS);
	struct process_events *events = xmalloc(sizeof(*events));
	*events = (struct process_events){ .on_record = options->on_record,
					   .context = options->context,
					   .page_size = (size_t)sysconf(_SC_PAGESIZE) };
	int result = 0;
	bool has_failed = false;
	uint32_t cpu_count = system_cpu_count();
	for (uint32_t cpu = 0; cpu < cpu_count && !has_failed; cpu++) {
		result = open_cpu(events, options, cpu);
		has_failed = result < 0 && result != -ENODEV; // ENODEV: the CPU is offline
	}
	if (has_failed || !events->ring_count) {
		process_events_destroy(events);
		return fail(err, -result, "cannot follow mappings, which takes CONFIG_PERF_EVENTS");
	}
	*out = events;
	return 0;
}

void process_events_destroy(struct process_events *events)
{
	if (!events)
		return;
	FOR_EACH(ring, events->rings, events->ring_count) {
		watch_destroy(ring->watch);
		if (ring->control)
			munmap(ring->control, events->page_size + RING_SIZE);
		close_fd(&ring->fd);
	}
	buffer_deinit(&events->record);
	free(events->rings);
	free(events);
}

// The kernel's records, which <linux/perf_event.h> describes only in comments.
union record {
	struct perf_event_header header;
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
		uint64_t start, size, offset;
		uint32_t major, minor;
		uint64_t inode, generation;
		uint32_t protection, flags;
		// The path follows.
	} mmap2;
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
	} comm;
	struct {
		struct perf_event_header header;
		uint32_t pid, parent_pid, tid, parent_tid;
	} task; // a fork or an exit
	struct {
		struct perf_event_header header;
		uint64_t id, count;
	} lost;
};

enum process_event_kind process_event_decode(const void *bytes, struct process_event *out)
{
	const union record *record = bytes;
	switch (record->header.type) {
	case PERF_RECORD_MMAP2: {
		const char *path = (const char *)bytes + sizeof(record->mmap2);
		// Memory without a file has a name such as "[vdso]" or "//anon".
		if (path[0] != '/' || path[1] == '/')
			return PROCESS_EVENT_OTHER;
		out->pid = record->mmap2.pid;
		out->tid = record->mmap2.tid;
		out->mapping = (struct mapping){ .pid = record->mmap2.pid,
						 .start = record->mmap2.start,
						 .size = record->mmap2.size,
						 .offset = record->mmap2.offset,
						 .inode = record->mmap2.inode,
						 .path = path };
		return PROCESS_EVENT_MAP;
	}
	case PERF_RECORD_COMM:
		if (!(record->header.misc & PERF_RECORD_MISC_COMM_EXEC))
			return PROCESS_EVENT_OTHER; // only a change of name
		out->pid = record->comm.pid;
		return PROCESS_EVENT_EXEC;
	case PERF_RECORD_FORK:
		if (record->task.pid == record->task.parent_pid)
			return PROCESS_EVENT_OTHER; // a new thread
		out->pid = record->task.pid;
		out->parent_pid = record->task.parent_pid;
		return PROCESS_EVENT_FORK;
	case PERF_RECORD_EXIT:
		out->pid = record->task.pid;
		out->tid = record->task.tid;
		return PROCESS_EVENT_EXIT;
	case PERF_RECORD_LOST:
		out->lost_count = record->lost.count;
		return PROCESS_EVENT_LOST;
	default:
		return PROCESS_EVENT_OTHER;
	}
}
