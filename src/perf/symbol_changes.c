#include "perf/symbol_changes.h"

#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/macros.h"
#include "base/system.h"

// A ring of one page for each CPU, of which only the position is read. The mapping keeps its event.
struct symbol_changes {
	struct perf_event_mmap_page **rings;
	size_t count;
};

static size_t mapping_size(void)
{
	return 2 * (size_t)sysconf(_SC_PAGESIZE);
}

struct symbol_changes *symbol_changes_create(void)
{
	struct perf_event_attr attributes = { .type = PERF_TYPE_SOFTWARE,
					      .size = sizeof(attributes),
					      .config = PERF_COUNT_SW_DUMMY,
					      .ksymbol = true };
	struct symbol_changes *changes = xcalloc(1, sizeof(*changes));
	for (uint32_t cpu = 0, count = system_cpu_count(); cpu < count; cpu++) {
		AUTO_CLOSE int fd = (int)syscall(SYS_perf_event_open, &attributes, -1, (int)cpu, -1,
						 PERF_FLAG_FD_CLOEXEC);
		void *ring = fd < 0 ? MAP_FAILED
				    : mmap(NULL, mapping_size(), PROT_READ | PROT_WRITE, MAP_SHARED,
					   fd, 0);
		if (ring != MAP_FAILED) // a CPU may be offline
			*APPEND(changes->rings, changes->count) = ring;
	}
	if (!changes->count)
		symbol_changes_destroy(TAKE_PTR(changes));
	return changes;
}

void symbol_changes_destroy(struct symbol_changes *changes)
{
	if (!changes)
		return;
	FOR_EACH(ring, changes->rings, changes->count)
		munmap(*ring, mapping_size());
	free(changes->rings);
	free(changes);
}

bool symbol_changes_take(struct symbol_changes *changes)
{
	bool has_any = false;
	FOR_EACH(ring, changes->rings, changes->count) {
		uint64_t head = __atomic_load_n(&(*ring)->data_head, __ATOMIC_ACQUIRE);
		has_any |= head != (*ring)->data_tail;
		__atomic_store_n(&(*ring)->data_tail, head, __ATOMIC_RELEASE);
	}
	return has_any;
}
