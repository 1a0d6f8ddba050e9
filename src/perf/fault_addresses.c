#include "perf/fault_addresses.h"

#include <time.h>

#include "base/cleanup.h"
#include "base/file.h"

// perf's numbers of the registers with the first and the third argument.
#if defined(__x86_64__)
enum {
	SIGNAL_REGISTER = 5,
	ADDRESS_REGISTER = 3
};
#elif defined(__s390x__)
enum {
	SIGNAL_REGISTER = 2,
	ADDRESS_REGISTER = 4
};
#elif defined(__aarch64__) || defined(__arm__)
enum {
	SIGNAL_REGISTER = 0,
	ADDRESS_REGISTER = 2
};
#else
enum {
	SIGNAL_REGISTER = 0,
	ADDRESS_REGISTER = 0
};
#endif

struct fault_sample {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t time, word_size;
	uint64_t registers[2]; // in the order of their numbers
};

void fault_ring_open(struct fault_ring *faults, uint32_t cpu)
{
	uint64_t type;
	if (!ADDRESS_REGISTER ||
	    !file_number(AT_FDCWD, &type, "/sys/bus/event_source/devices/kprobe/type"))
		return;
	const struct perf_event_attr attributes = {
		.type = (uint32_t)type,
		.size = sizeof(attributes),
		.config1 = (uintptr_t) "force_sig_fault",
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_INTR,
		.sample_regs_intr = 1U << SIGNAL_REGISTER | 1U << ADDRESS_REGISTER,
		.write_backward = true,
		.use_clockid = true,
		.clockid = CLOCK_MONOTONIC,
	};
	faults->fd = perf_event_open(&attributes, -1, cpu, -1);
	if (faults->fd >= 0 && perf_ring_map_overwriting(&faults->ring, faults->fd, 0) < 0)
		close_fd(&faults->fd);
}

void fault_ring_close(struct fault_ring *faults)
{
	if (faults->ring.control)
		close_fd(&faults->fd);
	perf_ring_unmap(&faults->ring);
}

void fault_ring_find(const struct fault_ring *faults, uint32_t tid, uint32_t signal,
		     struct fault *latest)
{
	// Reading a copy of the struct leaves all records there for the next search.
	struct perf_ring whole = faults->ring;
	AUTO(buffer_deinit) struct buffer records = { 0 };
	perf_ring_take_newest(&whole, &records);
	bool is_signal_first = SIGNAL_REGISTER < ADDRESS_REGISTER;
	for (size_t at = 0; at + sizeof(struct fault_sample) <= records.size;) {
		const struct fault_sample *sample =
			(const struct fault_sample *)(records.data + at);
		if (sample->header.type == PERF_RECORD_SAMPLE && sample->tid == tid &&
		    (uint32_t)sample->registers[!is_signal_first] == signal &&
		    sample->time > latest->time)
			*latest =
				(struct fault){ sample->time, sample->registers[is_signal_first] };
		at += sample->header.size;
	}
}
