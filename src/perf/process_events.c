#include "perf/process_events.h"

#include <sys/ioctl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "base/system.h"
#include "perf/ring.h"

enum {
	MAX_TIDS = 64,
	CHECK_MS_FOR_EACH_CPU = 20, // between two checks for hotplug
};

static const size_t ring_sizes[] = {
	[PROCESS_EVENTS_MAPPINGS] = 256 << 10,
	[PROCESS_EVENTS_NAMES] = 64 << 10,
	[PROCESS_EVENTS_ANY_TASK] = 4 << 10,
	[PROCESS_EVENTS_SYMBOLS] = 4 << 10,
};

// One perf event. With several threads to follow, those of one CPU share the first one's ring.
struct ring {
	int fd; // negative while the CPU is offline
	uint32_t cpu;
	uint64_t cpu_generation;  // when it was opened
	struct perf_ring records; // not mapped for an event that writes into another's ring
	struct watch *watch;
};

struct process_events {
	struct process_events_options options;
	uint64_t checked_ns, gaps;
	bool is_paused;
	struct ring *rings;
	size_t ring_count;
};

static void drain_ring(struct process_events *events, struct ring *ring)
{
	struct perf_ring *records = &ring->records;
	perf_ring_refresh(records, PROCESS_EVENT_USUAL_SIZE);
	for (struct span record; (record = perf_ring_peek(records)).size;
	     records->next += record.size)
		events->options.on_record(events->options.context, ring->cpu,
					  process_event_time(record), record);
	perf_ring_release(records);
}

uint64_t process_events_gaps(const struct process_events *events)
{
	FOR_EACH(ring, events->rings, events->ring_count)
		if (ring->records.was_full)
			return events->gaps + 1;
	return events->gaps;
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
static int open_ring(struct process_events *events, struct ring *ring, int pid, int shared_fd)
{
	enum process_events_topic topic = events->options.topic;
	struct perf_event_attr attributes = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attributes),
		.config = PERF_COUNT_SW_DUMMY, // counts nothing, and gives only the records below
		.sample_type = PERF_SAMPLE_TIME,
		.inherit = pid > 0,
		.exclude_kernel = true,
		.mmap = topic == PROCESS_EVENTS_MAPPINGS,
		.mmap2 = topic == PROCESS_EVENTS_MAPPINGS,
		.comm = topic != PROCESS_EVENTS_SYMBOLS,
		.comm_exec = topic != PROCESS_EVENTS_SYMBOLS,
		.task = topic != PROCESS_EVENTS_SYMBOLS,
		.ksymbol = topic == PROCESS_EVENTS_SYMBOLS,
		.watermark = topic == PROCESS_EVENTS_ANY_TASK,
		.wakeup_watermark = topic == PROCESS_EVENTS_ANY_TASK,
		.sample_id_all = true,
		.use_clockid = true,
		.clockid = CLOCK_BOOTTIME,
	};
	ring->cpu_generation = perf_cpu_generation(ring->cpu);
	ring->fd = perf_event_open(&attributes, pid, ring->cpu, -1);
	if (ring->fd < 0)
		return ring->fd;
	if (shared_fd >= 0)
		return ioctl(ring->fd, PERF_EVENT_IOC_SET_OUTPUT, shared_fd) < 0 ? -errno
										 : shared_fd;
	int result = perf_ring_map(&ring->records, ring->fd, ring_sizes[topic]);
	if (result < 0)
		return result;
	// One thread's event hangs up when that thread exits, although its children go on writing.
	// So only an event for all threads is watched.
	if (pid < 0 && events->options.loop)
		ring->watch = watch_create(events->options.loop, ring->fd, on_half_full, events);
	if (ring->watch && !events->is_paused)
		watch_set(ring->watch, UV_READABLE);
	return ring->fd;
}

static void close_ring(struct ring *ring)
{
	watch_destroy(TAKE_PTR(ring->watch));
	perf_ring_unmap(&ring->records);
	close_fd(&ring->fd);
}

// The event of a thread outlasts hotplug, but that of a whole CPU does not.
static void follow_hotplug(struct process_events *events, struct ring *ring)
{
	uint64_t generation = perf_cpu_generation(ring->cpu);
	if (!generation || generation == ring->cpu_generation)
		return;
	events->gaps++;
	close_ring(ring);
	if (open_ring(events, ring, -1, -1) < 0)
		ring->cpu_generation = 0; // the CPU is not ready, so try again
}

void process_events_drain(struct process_events *events)
{
	uint64_t now = clock_boot_ns();
	bool checks =
		!events->options.tid_count &&
		now - events->checked_ns >= events->ring_count * CHECK_MS_FOR_EACH_CPU * NS_PER_MS;
	if (checks)
		events->checked_ns = now;
	FOR_EACH(ring, events->rings, events->ring_count) {
		drain_ring(events, ring);
		if (checks)
			follow_hotplug(events, ring);
	}
}

void process_events_watch(struct process_events *events, bool is_watched)
{
	events->is_paused = !is_watched;
	FOR_EACH(ring, events->rings, events->ring_count)
		if (ring->watch)
			watch_set(ring->watch, is_watched ? UV_READABLE : 0);
}

// Returns a negative errno on failure.
static int open_cpu(struct process_events *events, uint32_t cpu)
{
	const struct process_events_options *options = &events->options;
	int ring_fd = -1;
	for (size_t i = 0; i < MAX(options->tid_count, 1); i++) {
		struct ring *ring = APPEND(events->rings, events->ring_count);
		*ring = (struct ring){ .cpu = cpu };
		ring_fd = open_ring(events, ring, options->tid_count ? (int)options->tids[i] : -1,
				    ring_fd);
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
	*events = (struct process_events){ .options = *options };
	int result = 0;
	bool has_any = false, has_failed = false;
	uint32_t cpu_count = system_cpu_count();
	for (uint32_t cpu = 0; cpu < cpu_count && !has_failed; cpu++) {
		result = open_cpu(events, cpu);
		has_any |= result >= 0;
		has_failed = result < 0 && result != -ENODEV; // ENODEV: the CPU is offline
	}
	if (has_failed || !has_any) {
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
	FOR_EACH(ring, events->rings, events->ring_count)
		close_ring(ring);
	free(events->rings);
	free(events);
}
